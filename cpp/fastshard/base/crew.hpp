// Lets the threads that have a portion each of one sample make it together, where that takes several phases.
//
// All run the same code, and a phase's items go to whoever is there. A thread waits only for items that
// others have begun, so the portions may also run one after the other: the first then does everything.
#pragma once

#include <atomic>
#include <cstddef>

#include "fastshard/base/portion.hpp"

namespace fastshard {

// For one attempt at a sample. If a portion fails, all must be made again with a new crew.
class Crew {
 public:
  // A thread's place in a crew. Without a crew, the thread does all items.
  class Seat {
   public:
    Seat() = default;
    // The first to come lends its `bytes` of memory to all.
    Seat(Crew* crew, std::int64_t portions, std::byte* memory, std::int64_t bytes);
    Seat(const Seat&) = delete;
    Seat& operator=(const Seat&) = delete;
    ~Seat();

    std::int64_t size() const { return size_; }    // Into how many items a phase is best cut.
    std::byte* memory() const { return memory_; }  // Only items may touch it.

    // One phase. It returns once item(0) to item(count - 1) are done, and owns nothing meanwhile.
    template <class Item>
    void each(std::int64_t count, const Item& item) {
      const std::int64_t first = end_;
      end_ += count;
      for (std::int64_t at = first; crew_ == nullptr && at < end_; ++at) item(at - first);
      for (std::int64_t at = 0; crew_ != nullptr && take(at); ++crew_->done_) item(at - first);
    }

    // A phase whose items are portions.
    template <class Item>
    void share(const Item& item) {
      each(size_, [&](std::int64_t index) { item(Portion{index, size_}); });
    }

   private:
    bool take(std::int64_t& item);

    Crew* crew_ = nullptr;
    std::int64_t size_ = 1;
    std::byte* memory_ = nullptr;
    std::int64_t end_ = 0;  // Items are numbered through all phases.
    bool lends_ = false;
    int exceptions_ = 0;
  };

 private:
  std::atomic<std::int64_t> arrived_ = 0;
  std::atomic<std::int64_t> seated_ = 0;
  std::atomic<std::int64_t> taken_ = 0;
  std::atomic<std::int64_t> done_ = 0;
  std::atomic<std::byte*> memory_ = nullptr;
  std::int64_t bytes_ = 0;
  std::atomic<bool> failed_ = false;
};

}  // namespace fastshard
