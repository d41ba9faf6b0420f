#pragma once

#include <variant>

#include "fastshard/dataset/dataset.hpp"

namespace fastshard {

// The values of one field, for some samples.
using Reals = std::variant<std::span<float>, std::span<double>>;

// Makes a position NaN in all fields if it is missing in any channel of one.
//
// Fields with the same axes other than C form a group, and share a mask. That also holds for each group that
// has those axes and more, and a static group's for every row. So whether an element counts never depends on
// which tile or window shows it.
class JointMask {
 public:
  using Masks = std::vector<std::vector<std::uint8_t>>;  // Working memory.

  // Refuses fields that cannot be lined up.
  // `outputs` are the dataset's, or those of one of its samples.
  JointMask(const Dataset& dataset, std::span<const Output> outputs);

  // `values` and `nodata` have an entry for each output.
  void apply(std::span<const Reals> values, std::span<const double> nodata, std::int64_t samples,
             Masks& masks) const;

  // How a field's axes step through a group's mask.
  struct Step {
    std::int64_t extent;
    std::int64_t stride;
  };

 private:
  struct Link {
    std::size_t field;
    std::size_t group;
    bool is_member;
    std::vector<Step> steps;
  };

  std::vector<std::int64_t> positions_;  // Of a sample, for each group.
  std::vector<Link> links_;
};

}  // namespace fastshard
