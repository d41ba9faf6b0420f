#pragma once

#include "fastshard/cpu/sweep.hpp"
#include "fastshard/recipe/recipe.hpp"

namespace fastshard {

// The kernel calls that make a field in one orientation, from views with certain strides.
class Sweeps {
 public:
  Sweeps(const Recipe::Moving& moving, int orientation, const Region& region, const BoxView& view,
         const Kernels& kernels);

  bool scalar() const { return first_.scalar() || (second_ && second_->scalar()); }
  std::int64_t scratch_bytes() const { return scratch_bytes_; }
  std::int64_t planar_bytes() const { return planar_bytes_; }  // Of those, between two sweeps.
  std::int64_t table_bytes() const { return first_.table_bytes() + (second_ ? second_->table_bytes() : 0); }
  std::int64_t joined_sample_bytes() const { return second_ ? 0 : first_.joined_sample_bytes(); }
  const Sweep& first() const { return first_; }
  // Only a single sweep can take a portion.
  void run(const Transfer& transfer) const { second_ ? run_alone(transfer) : first_.run(transfer); }
  void run(const Transfer& transfer, Crew::Seat& seat, std::byte* planar) const;
  bool operator==(const Sweeps&) const = default;

 private:
  void run_alone(Transfer transfer) const;

  std::optional<Sweep> second_;  // Where two steps avoid scalar work.
  Sweep first_;
  std::int64_t planar_bytes_ = 0;
  std::int64_t scratch_bytes_ = 0;
};

}  // namespace fastshard
