#pragma once

#include "fastshard/cpu/sweep.hpp"
#include "fastshard/dataset/field_layout.hpp"
#include "fastshard/recipe/draw.hpp"
#include "fastshard/store/box.hpp"

namespace fastshard {

// The kernel calls that make a field in one orientation, from views with certain strides.
class Sweeps {
 public:
  // `from` is the type of the view's elements.
  Sweeps(FieldLayout field, int orientation, const Region& region, const BoxView& view, DType from,
         const Kernels& kernels);

  bool scalar() const { return first_.scalar() || (second_ && second_->scalar()); }
  std::int64_t scratch_bytes() const { return scratch_bytes_; }
  std::int64_t table_bytes() const { return first_.table_bytes() + (second_ ? second_->table_bytes() : 0); }
  std::int64_t joined_sample_bytes() const { return second_ ? 0 : first_.joined_sample_bytes(); }
  const Sweep& first() const { return first_; }
  void run(const Transfer& transfer) const { second_ ? run_both(*second_, transfer) : first_.run(transfer); }
  bool operator==(const Sweeps&) const = default;

 private:
  void run_both(const Sweep& second, const Transfer& transfer) const;

  std::optional<Sweep> second_;  // Where two steps avoid scalar work.
  Sweep first_;
  std::int64_t planar_bytes_ = 0;
  std::int64_t scratch_bytes_ = 0;
};

}  // namespace fastshard
