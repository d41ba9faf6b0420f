#pragma once

#include "fastshard/cpu/sweep.hpp"
#include "fastshard/recipe/backend.hpp"
#include "fastshard/store/box_copy.hpp"

namespace fastshard {

// The first two steps of a recipe, for a box that the kernels cannot read where it is. It makes a dense copy
// in this machine's byte order: of a stack channel after channel, and of one that overhangs with its padding.
class Copier {
 public:
  using Strides = std::array<std::int64_t, max_copied_axes>;

  Copier(const Recipe& recipe, const Kernels& kernels);

  // Sets the copy's strides, and returns its bytes.
  std::int64_t lay_out(const Operand& operand, Strides& strides) const;
  std::int64_t scratch_bytes() const { return scratch_bytes_; }
  // It owns nothing meanwhile.
  void run(const Job& job, Portion portion, std::byte* target, std::byte* scratch) const;

 private:
  // To the copy's type, without padding and with it. Absent where that is the stored one.
  using Conversions = std::array<std::optional<Conversion>, 2>;

  BoxCopy::Tables tabulate(const Job& job, std::byte* scratch) const;
  void copy_run(const BoxCopy& copy, const BoxView& view, const Conversions& conversions, bool padded,
                Interval run, std::byte* target) const;

  const Recipe& recipe_;
  std::vector<Axis> moving_axes_;         // Of a box that may overhang, with all entries that its copy has.
  Shape padded_counts_;                   // For each stored axis.
  std::vector<Conversions> conversions_;  // For each member, or for the one input.
  std::array<std::byte, 16> blank_{};     // One element of the padded type.
  std::int64_t scratch_bytes_ = 0;
};

}  // namespace fastshard
