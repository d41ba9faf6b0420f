#pragma once

#include <cstdint>

namespace fastshard {

// For a loader that makes its batches on a GPU.
struct GpuOptions {
  int gpu = 0;
  std::int64_t memory = 0;      // The most that it holds there, with the two batches in the consumer's hands.
  bool any_batch_size = false;  // Leaves a quarter of that for batches that are fed, and larger than planned.
};

}  // namespace fastshard
