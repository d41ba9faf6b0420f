#pragma once

#include "fastshard/base/process.hpp"

namespace fastshard {

// Calls work(i) for each i below `count`, on threads of their own, for work that mostly waits for storage.
// Throws the error of the lowest i that failed. If `poll` throws, it sets `abandoned` and does not wait for
// the threads, so `work` must own all that it uses.
using ItemWork = std::function<void(std::int64_t item, const std::atomic<bool>& abandoned)>;
void in_parallel(std::int64_t count, std::int64_t threads, ItemWork work, const Poll& poll);

}  // namespace fastshard
