// What all cutters share. Only a warp needs to know where the avoided values lie, so that scan waits for one.
#pragma once

#include <mutex>

#include "fastshard/patches/scan.hpp"
#include "fastshard/recipe/avoided.hpp"

namespace fastshard {

class AvoidingCutter : public Cutter {
 public:
  // The options' functions are only for the making of the dataset.
  AvoidingCutter(const Scenes& scenes, std::vector<Avoid> avoid, const ScanOptions& options)
      : scenes_(scenes), avoid_(std::move(avoid)), options_{options.threads, options.cache} {}

  std::shared_ptr<const std::vector<Avoided>> avoided() const final {
    std::unique_lock lock(mutex_);
    if (avoided_) return avoided_;
    lock.unlock();  // A fork during the scan must not inherit the lock.
    auto found = std::make_shared<const std::vector<Avoided>>(find_avoided(scenes_, avoid_, options_));
    lock.lock();
    return avoided_ = std::move(found);
  }

 protected:
  const Scenes& scenes() const { return scenes_; }

 private:
  const Scenes& scenes_;
  std::vector<Avoid> avoid_;
  ScanOptions options_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const std::vector<Avoided>> avoided_;
};

}  // namespace fastshard
