#include "fastshard/sample/lease.hpp"

#include <cerrno>

namespace fastshard {

const std::byte* Lease::acquire(std::int64_t slot, const Dataset& dataset, const Segment& segment) {
  if (opening_ != nullptr) *opening_ = &dataset.shards().files()[segment.file];
  const std::shared_ptr<const OpenFile> open = dataset.reader().view(segment);
  const std::lock_guard lock(mutex_);
  held_.try_emplace(open.get(), Held{open, &dataset, segment.file});
  if (slot < std::ssize(slots_)) slots_[slot].store(open->data(), std::memory_order_release);
  return open->data();
}

bool Lease::any_staged() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(held_, [](const auto& entry) { return entry.first->staged(); });
}

void Lease::fail(const Held& held, const IoError& error) {
  held.dataset->reader().discard(held.file, *held.open, error.what());
  if (held.open->staged() || dynamic_cast<const ReadAgain*>(&error) != nullptr)
    throw ReadAgain(error.code(), error.what());
  throw IoError(error.code(), error.what());
}

void Lease::verify() const {
  const std::lock_guard lock(mutex_);
  for (const auto& [open, held] : held_) {
    try {
      open->verify();
    } catch (const IoError& error) {
      fail(held, error);
    }
  }
}

void Lease::report_fault(const void* address) const {
  verify();
  const std::lock_guard lock(mutex_);
  for (const auto& [open, held] : held_) {
    if (!open->holds(address)) continue;
    fail(held, IoError(EIO, concat("Cannot read ", open->info().path,
                                   " through its mapping. Check the file and "
                                   "its file system, or use io='pread'.")));
  }
  throw IoError(EFAULT, "A bus error hit memory that is no shard's. The machine may be out of memory.");
}

}  // namespace fastshard
