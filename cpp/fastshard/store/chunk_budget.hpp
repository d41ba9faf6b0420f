#pragma once

#include <cstdint>

namespace fastshard {

struct AccessPattern {
  std::int64_t batch_size = 1;
  bool shuffled = false;
  std::int64_t block_size = 0;
  int threads = 1;
  double rows_per_sample = 1;  // From one sample to the next: less than 1 for patches.
};

// What serving regions of chunked arrays could use, in bytes.
struct ChunkCosts {
  std::int64_t largest = 0;  // To decode one chunk.
  std::int64_t sample = 0;   // The chunks of one sample, decoded.
  std::int64_t shared = 0;   // To decode nothing twice in a pass.
  std::int64_t all = 0;      // To decode nothing again at all.
  std::int64_t ahead = 0;    // For stored chunks that are read ahead.
  std::int64_t largest_index = 0;
  std::int64_t indexes = 0;

  std::int64_t least() const { return largest + largest_index; }
  ChunkCosts& operator+=(const ChunkCosts& other);
};

// How memory is shared out among those uses. No choice here changes a batch.
struct ChunkBudget {
  ChunkBudget() = default;
  // `bytes` is at least `costs.least()`.
  ChunkBudget(const ChunkCosts& costs, const AccessPattern& pattern, std::int64_t bytes);

  std::int64_t total() const { return working + indexes + fetched + decoded; }

  std::int64_t working = 0;  // For chunks while they are being decoded.
  std::int64_t indexes = 0;
  std::int64_t fetched = 0;
  std::int64_t decoded = 0;
  int decoders = 1 << 30;  // Threads that may decode a large chunk at once.
  bool keeps_all = false;  // Chunks stay for later passes.
};

}  // namespace fastshard
