#pragma once

#include <limits>
#include <optional>

#include "fastshard/assembly/collation.hpp"
#include "fastshard/assembly/gpu_options.hpp"
#include "fastshard/sampling/drawing.hpp"
#include "fastshard/sampling/partition.hpp"

namespace fastshard {

struct LoaderOptions {
  std::int64_t batch_size = 1;
  bool shuffle = false;
  std::uint64_t seed = 0;
  std::int64_t block_size = 0;  // 0 for a full shuffle.
  Augment augment = {};
  Tail tail = Tail::exact;
  std::int64_t rank = 0;
  std::int64_t world_size = 1;
  int threads = 1;            // For assembly. 0 does everything in the calling thread.
  std::int64_t prefetch = 0;  // Batches to keep ready; 0 chooses by their size.
  std::int64_t memory = std::numeric_limits<std::int64_t>::max();
  std::int64_t extra_batches = 0;  // Held beyond the consumer's, such as while copied to a device.
  double timeout_seconds = 0;      // For one batch; 0 waits for ever.
  int streams = 1;  // How many run at once. Each has its own batches and read buffers, beyond `memory`.
  std::optional<Drawing> drawing = {};  // Of mixes, where it does not follow from the order above.
  Collation collation = {};
  std::shared_ptr<const Grouping> budget = {};  // What plan_budget gives, if it is at hand.
  bool pinned =
      false;  // Batches go to buffers of torch's pinned allocator, which rounds up to powers of two.
  std::optional<GpuOptions> gpu = {};  // Its batches then come from a Gpu's streams.
};

}  // namespace fastshard
