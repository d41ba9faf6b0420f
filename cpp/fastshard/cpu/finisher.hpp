#pragma once

#include "fastshard/cpu/sweep.hpp"
#include "fastshard/dataset/field_layout.hpp"
#include "fastshard/recipe/draw.hpp"
#include "fastshard/recipe/mapping.hpp"

namespace fastshard {

// For a field that must first be made whole, as dense planes: applies its jitter, and then gives it its type
// and its order of axes. For a field of positions it counts along the tokens.
class Finisher {
 public:
  // `number` tells apart the noise of a sample's fields.
  Finisher(const FieldLayout& field, std::optional<Jitter> jitter, std::size_t number,
           const Kernels& kernels);

  // What to make first.
  const FieldLayout& planes() const { return planes_; }
  // If this is 0, the planes are made in the target. Otherwise they start the scratch memory.
  std::int64_t planes_bytes() const { return last_ ? whole_lines(planes_.type().bytes()) : 0; }
  std::int64_t scratch_bytes() const { return last_ ? last_->scratch_bytes() : 0; }
  // The most that jitter holds for each thread.
  std::int64_t workspace_bytes() const {
    return jitter_ && (jitter_->blur || jitter_->coarsen) ? 4 * (size_[0] + 1) * size_[1] * size_[2] : 0;
  }
  // It owns nothing meanwhile.
  void run(const Draw& draw, std::byte* planes, const Transfer& transfer) const;

 private:
  FieldLayout planes_;
  std::optional<Jitter> jitter_;
  std::size_t number_;
  const Kernels& kernels_;
  Triple size_{1, 1, 1};
  std::int64_t channels_ = 1;
  std::int64_t planes_per_channel_ = 1;
  std::optional<Sweep> last_;
  std::optional<std::int64_t> positions_after_;
};

}  // namespace fastshard
