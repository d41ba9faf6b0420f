#pragma once

#include <array>

#include "fastshard/sample/augment.hpp"
#include "fastshard/sample/pass.hpp"

namespace fastshard {

// Refuses an augmentation that does not suit these fields, and returns the slack for its random crop.
Size check_augment(const Augment& augment, const std::vector<const FieldLayout*>& fields);

// The kernel calls that make one field of a sample, prepared for each orientation it may be drawn in.
class FieldProgram {
 public:
  FieldProgram(FieldLayout layout, const Augment& augment, const Kernels& kernels);

  const TensorType& type() const { return type_; }
  bool scalar() const { return scalar_; }
  std::int64_t scratch_bytes() const { return scratch_bytes_; }
  // Where the drawn crop starts in a stored sample. A Transfer's pointers include it.
  std::int64_t origin(const Draw& draw) const { return draw.top * top_stride_ + draw.left * left_stride_; }

  void run(const Draw& draw, const Transfer& transfer) const {
    const std::vector<Pass>& passes = passes_[augmented_ ? draw.orientation : upright];
    passes.size() == 1 ? passes[0].run(transfer) : run_both(passes, transfer);
  }

 private:
  void run_both(const std::vector<Pass>& passes, const Transfer& transfer) const;

  TensorType type_;
  bool augmented_;
  bool scalar_ = false;
  std::int64_t top_stride_ = 0;
  std::int64_t left_stride_ = 0;
  std::int64_t planar_bytes_ = 0;
  std::int64_t scratch_bytes_ = 0;
  std::array<std::vector<Pass>, orientations> passes_;
};

}  // namespace fastshard
