#pragma once

#include <cstdint>

namespace fastshard {

// What happens to the samples that do not fill the last global batch.
enum class Tail : std::uint8_t { exact, drop, pad };

struct Batching {
  std::int64_t world_size = 1;
  std::int64_t batch_size = 1;
  Tail tail = Tail::exact;

  bool operator==(const Batching&) const = default;
};

// How many samples each rank takes at each step, whatever their order. Only the last two steps
// can be irregular, and a rank's repeats always follow all of its own samples.
class Partition {
 public:
  // Batch norm fails on a batch of one, so with `even_out` the last two steps share their samples.
  Partition(std::int64_t samples, const Batching& batching, bool even_out);

  std::int64_t steps() const { return steps_; }
  // Samples, repeats included, that `rank` has delivered after `steps` steps.
  std::int64_t delivered(std::int64_t rank, std::int64_t steps) const;
  // The same without repeats.
  std::int64_t used(std::int64_t rank, std::int64_t steps) const;
  // The sum of `used` over the ranks below `rank`.
  std::int64_t used_below(std::int64_t rank, std::int64_t steps) const;
  std::int64_t step_at(std::int64_t rank, std::int64_t position) const;

  std::int64_t dropped() const { return samples_ - used_below(batching_.world_size, steps_); }
  std::int64_t repeated() const;

 private:
  std::int64_t in_last_step(std::int64_t rank) const;

  std::int64_t samples_;
  Batching batching_;
  std::int64_t steps_;
  std::int64_t last_global_ = 0;  // Samples left for the last step.
  bool evened_ = false;
};

}  // namespace fastshard
