#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

namespace fastshard {

// Keeps the most recently used values within a total cost. A value lives on while someone holds it.
template <class Value>
class LruCache {
 public:
  using Key = std::pair<std::uint64_t, std::int64_t>;  // A file's id, and which part or copy of it.

  explicit LruCache(std::int64_t capacity) : capacity_(capacity) {}

  // `make` runs without the cache's lock, and once however many threads ask at the same time.
  template <class Make>
  std::shared_ptr<const Value> get(const Key& key, std::int64_t cost, const Make& make) {
    const std::shared_ptr<Slot> slot = touch(key, cost);
    const std::lock_guard lock(slot->mutex);
    if (!slot->value) slot->value = make();
    return slot->value;
  }

  void forget(std::uint64_t file) {
    Entries evicted;
    const std::lock_guard lock(mutex_);
    for (auto at = index_.lower_bound({file, 0}); at != index_.end() && at->first.first == file;) {
      evict((at++)->second, evicted);
    }
  }

  void clear() {
    Entries evicted;
    const std::lock_guard lock(mutex_);
    while (!entries_.empty()) evict(entries_.begin(), evicted);
  }

  std::int64_t evictions() const { return evictions_; }

  void set_capacity(std::int64_t capacity) {
    const std::lock_guard lock(mutex_);
    capacity_ = capacity;
  }

  std::int64_t capacity() const {
    const std::lock_guard lock(mutex_);
    return capacity_;
  }

  std::int64_t cost() const {
    const std::lock_guard lock(mutex_);
    return cost_;
  }

 private:
  struct Slot {
    std::mutex mutex;
    std::shared_ptr<const Value> value;
  };
  struct Entry {
    Key key;
    std::int64_t cost;
    std::shared_ptr<Slot> slot;
  };
  using Entries = std::list<Entry>;

  std::shared_ptr<Slot> touch(const Key& key, std::int64_t cost) {
    Entries evicted;  // Closed after the lock is released.
    const std::lock_guard lock(mutex_);
    if (const auto found = index_.find(key); found != index_.end()) {
      entries_.splice(entries_.begin(), entries_, found->second);
    } else {
      while (!entries_.empty() && cost_ + cost > capacity_) evict(std::prev(entries_.end()), evicted);
      entries_.push_front({key, cost, std::make_shared<Slot>()});
      index_[key] = entries_.begin();
      cost_ += cost;
    }
    return entries_.front().slot;
  }

  void evict(typename Entries::iterator entry, Entries& evicted) {
    ++evictions_;
    cost_ -= entry->cost;
    index_.erase(entry->key);
    evicted.splice(evicted.end(), entries_, entry);
  }

  mutable std::mutex mutex_;
  std::int64_t capacity_;
  std::int64_t cost_ = 0;
  std::atomic<std::int64_t> evictions_ = 0;
  Entries entries_;
  std::map<Key, typename Entries::iterator> index_;
};

}  // namespace fastshard
