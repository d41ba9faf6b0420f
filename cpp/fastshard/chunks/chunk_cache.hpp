#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <unordered_map>

#include "fastshard/chunks/description.hpp"

namespace fastshard::chunks {

// A place for a value that the first thread to need it makes, while others wait for that.
template <class Value>
struct Slot {
  // Returns false only if another thread is making the value, and this one is not to wait.
  template <class Make>
  bool fill(const Make& make, bool wait = true) {
    if (ready.load(std::memory_order_acquire)) return true;
    const auto lock = wait ? std::unique_lock(mutex) : std::unique_lock(mutex, std::try_to_lock);
    if (!lock) return false;
    if (!ready.load(std::memory_order_relaxed)) value = make();
    ready.store(true, std::memory_order_release);
    return true;
  }

  std::mutex mutex;
  std::atomic<bool> ready = false;
  std::atomic<std::int64_t> pass = 0;  // The last in which its file was seen to be unchanged.
  Value value;
};

inline constexpr std::int64_t slot_bytes = 320;  // What a cache spends on each value, besides its cost.

// Keeps the most recently used slots within a number of bytes. A slot lives on while someone holds it.
// A sample may lie in hundreds of chunks, so many are found under one lock.
template <class Value>
class ChunkCache {
 public:
  using Held = std::shared_ptr<Slot<Value>>;

  void find(std::uint64_t array, std::span<const std::int64_t> numbers, std::int64_t cost, Held* found) {
    Entries evicted;  // Freed after the lock is released.
    const std::lock_guard lock(mutex_);
    for (const std::int64_t number : numbers) {
      Entry& entry = touch({array, number}, cost);
      early_bytes_ -= std::exchange(entry.early_cost, 0);
      *found++ = entry.slot;
    }
    shrink(evicted);
  }

  // A new slot for a later `find` or `take`. Null if there is one already, or if those that wait for their
  // first use would take over `limit` bytes: they would push out others that are needed sooner.
  Held reserve(std::uint64_t array, std::int64_t number, std::int64_t cost, std::int64_t limit) {
    Entries evicted;
    const std::lock_guard lock(mutex_);
    if (early_bytes_ + cost + slot_bytes > limit || index_.contains({array, number})) return nullptr;
    Entry& entry = touch({array, number}, cost);
    early_bytes_ += entry.early_cost = entry.cost;
    Held slot = entry.slot;
    shrink(evicted);
    return slot;
  }

  bool has(std::uint64_t array, std::int64_t number) const {
    const std::lock_guard lock(mutex_);
    return index_.contains({array, number});
  }

  // Removes a slot and returns it; null if there is none.
  Held take(std::uint64_t array, std::int64_t number) {
    if (bytes_ == 0) return nullptr;
    Entries evicted;
    const std::lock_guard lock(mutex_);
    if (const auto at = index_.find({array, number}); at != index_.end()) evict(at->second, evicted);
    return evicted.empty() ? nullptr : evicted.front().slot;
  }

  // What was reserved for a pass that has been given up must not keep the room for ever.
  void end_reservations() {
    const std::lock_guard lock(mutex_);
    for (auto entry = entries_.begin(); early_bytes_ > 0; ++entry)
      early_bytes_ -= std::exchange(entry->early_cost, 0);
  }

  void set_capacity(std::int64_t capacity) {
    Entries evicted;
    const std::lock_guard lock(mutex_);
    capacity_ = capacity;
    shrink(evicted);
  }

  std::int64_t capacity() const { return capacity_; }
  std::int64_t bytes() const { return bytes_; }

 private:
  using Key = std::pair<std::uint64_t, std::int64_t>;
  struct Hash {
    std::size_t operator()(const Key& key) const noexcept {
      return key.first * 0x9E3779B97F4A7C15 + key.second;
    }
  };
  struct Entry {
    Key key;
    std::int64_t cost;
    std::int64_t early_cost;
    Held slot;
  };
  using Entries = std::list<Entry>;

  Entry& touch(const Key& key, std::int64_t cost) {
    if (const auto found = index_.find(key); found != index_.end()) {
      entries_.splice(entries_.begin(), entries_, found->second);
    } else {
      entries_.push_front({key, cost + slot_bytes, 0, std::make_shared<Slot<Value>>()});
      index_[key] = entries_.begin();
      bytes_ += cost + slot_bytes;
    }
    return entries_.front();
  }

  void shrink(Entries& evicted) {
    while (bytes_ > capacity_ && !entries_.empty()) evict(std::prev(entries_.end()), evicted);
  }

  void evict(typename Entries::iterator entry, Entries& evicted) {
    bytes_ -= entry->cost;
    early_bytes_ -= entry->early_cost;
    index_.erase(entry->key);
    evicted.splice(evicted.end(), entries_, entry);
  }

  mutable std::mutex mutex_;
  std::atomic<std::int64_t> capacity_ = 0;
  std::atomic<std::int64_t> bytes_ = 0;
  std::int64_t early_bytes_ = 0;
  Entries entries_;
  std::unordered_map<Key, typename Entries::iterator, Hash> index_;
};

}  // namespace fastshard::chunks
