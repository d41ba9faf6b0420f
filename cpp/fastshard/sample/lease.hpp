#pragma once

#include "fastshard/sample/dataset.hpp"

namespace fastshard {

// Keeps files mapped while samples are assembled from them, and then verifies each once. Thread-safe.
class Lease {
 public:
  // Each of the first `slots` segments is looked up only once. `opening` is told the file in hand.
  explicit Lease(std::int64_t slots = 0, std::atomic<const FileInfo*>* opening = nullptr)
      : slots_(slots), opening_(opening) {}

  const std::byte* data(std::int64_t slot, const Dataset& dataset, const Segment& segment) {
    const std::byte* known =
        slot < std::ssize(slots_) ? slots_[slot].load(std::memory_order_acquire) : nullptr;
    return known != nullptr ? known : acquire(slot, dataset, segment);
  }

  bool has_slots() const { return !slots_.empty(); }
  std::atomic<const FileInfo*>* opening() const { return opening_; }
  bool any_staged() const;
  // Throws unless everything read from the held files was their original content.
  void verify() const;
  [[noreturn]] void report_fault(const void* address) const;

 private:
  struct Held {
    std::shared_ptr<const OpenFile> open;
    const Dataset* dataset;
    std::int64_t file;
  };

  const std::byte* acquire(std::int64_t slot, const Dataset& dataset, const Segment& segment);
  [[noreturn]] static void fail(const Held& held, const IoError& error);

  std::vector<std::atomic<const std::byte*>> slots_;
  std::atomic<const FileInfo*>* opening_;
  mutable std::mutex mutex_;
  std::map<const OpenFile*, Held> held_;
};

}  // namespace fastshard
