#pragma once

#include <condition_variable>
#include <mutex>

namespace fastshard::chunks {

// A semaphore for std::lock_guard. GCC 11's own can miss a wake-up.
class Gate {
 public:
  void set_places(int places) { free_ = places; }  // Before any use.

  void lock() {
    std::unique_lock lock(mutex_);
    // An untimed wait needs GLIBCXX_3.4.30, which older conda environments lack.
    while (free_ == 0) freed_.wait_for(lock, std::chrono::hours(1));
    --free_;
  }

  void unlock() {
    const std::lock_guard lock(mutex_);
    ++free_;
    freed_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable freed_;
  int free_ = 1 << 30;
};

}  // namespace fastshard::chunks
