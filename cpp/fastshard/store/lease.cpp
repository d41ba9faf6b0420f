#include "fastshard/store/lease.hpp"

#include <cerrno>

namespace fastshard {

void Lease::start_round() {
  const std::int64_t generation = ShardReader::generation();
  if (std::exchange(generation_, generation) != generation || verified_count_ != used_count_) {
    for (Slot& slot : slots_) {
      slot.data = nullptr;
      slot.open = nullptr;
    }
  }
  others_.clear();
  used_count_ = verified_count_ = 0;
  any_staged_ = false;
}

Lease::Slot& Lease::slot_by_search(const Segment& segment) {
  const std::lock_guard lock(mutex_);
  return others_[&segment];
}

const std::byte* Lease::acquire(std::int64_t slot, const Files& files, const Segment& segment,
                                const std::function<Opened()>& open) {
  const bool numbered = slot < std::ssize(slots_);
  Slot& held = numbered ? slots_[slot] : slot_by_search(segment);
  const std::lock_guard lock(held.mutex);
  if (held.data != nullptr) return held.data;
  if (!held.open) {
    held.open = open();
    held.base = held.open->data();
    held.staged = held.open->staged();
  }
  held.files = &files;
  held.file = segment.file;
  if (held.staged) any_staged_ = true;
  if (numbered) used_[used_count_++] = &held;
  held.data.store(held.base, std::memory_order_release);
  return held.base;
}

void Lease::check(const Slot& slot, const void* fault) {
  try {
    slot.open->verify();
    if (fault == nullptr || !slot.open->holds(fault)) return;
    throw IoError(EIO,
                  concat("Cannot read ", slot.open->info().path,
                         " through its mapping. Check the file and its file system, or use io='pread'."));
  } catch (const IoError& error) {
    slot.files->reader().discard(slot.file, *slot.open, error.what());
    if (slot.open->staged()) throw ReadAgain(error.code(), error.what());  // From the source, this time.
    throw;
  }
}

void Lease::verify(std::int64_t portion, std::int64_t portions) {
  const std::int64_t first = used_count_ * portion / portions;
  const std::int64_t end = used_count_ * (portion + 1) / portions;
  // Assembly has pushed all this out of the cache, and the misses of one loop overlap.
  const std::span<Slot* const> slots = std::span(used_).subspan(first, end - first);
  for (const Slot* slot : slots) {
    for (std::size_t at = 0; at < sizeof(OpenFile) + 63; at += 64)
      __builtin_prefetch(reinterpret_cast<const char*>(slot->open.get()) +
                         std::min(at, sizeof(OpenFile) - 1));
  }
  for (Slot* slot : slots) {
    check(*slot, nullptr);
    slot->data.store(nullptr, std::memory_order_relaxed);
    // An inflated member counts against the memory cap, and a source may soon have a staged copy.
    if (!slot->open->mapped() || (!slot->open->staged() && slot->files->reader().is_staging()))
      slot->open = nullptr;
  }
  verified_count_ += end - first;
  if (portion > 0) return;
  for (const auto& [segment, slot] : others_) check(slot, nullptr);
  others_.clear();
}

void Lease::report_fault(const void* address) {
  const auto examine = [&](Slot& slot) {
    const std::lock_guard lock(slot.mutex);  // Other threads are still at work.
    if (slot.open && slot.open->holds(address)) check(slot, address);
  };
  for (Slot& slot : slots_) examine(slot);
  const std::lock_guard lock(mutex_);
  for (auto& [segment, slot] : others_) examine(slot);
  throw IoError(EFAULT, "A bus error hit memory that is no shard's. The machine may be out of memory.");
}

}  // namespace fastshard
