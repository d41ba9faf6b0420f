#pragma once

#include <optional>

#include "fastshard/store/box.hpp"

namespace fastshard {

// An axis along which each sample has its own stored extent, its `whole`, and what a field takes of that.
// A longer whole never gives less.
struct Varying {
  std::int64_t least = 0;
  std::int64_t typical = 0;
  std::int64_t most = 0;
  std::optional<std::int64_t> start = {};  // As in a slice.
  std::optional<std::int64_t> stop = {};
  std::int64_t centre_crop = 0;  // These two cut only what is longer. 0 for none.
  std::int64_t random_crop = 0;
  bool rescaled = false;  // A drawn window is resized to the random crop.

  Interval taken(std::int64_t whole) const {
    const auto bound = [&](std::int64_t at) {
      return std::clamp<std::int64_t>(at < 0 ? at + whole : at, 0, whole);
    };
    const std::int64_t first = bound(start.value_or(0));
    return {first, std::max<std::int64_t>(bound(stop.value_or(whole)) - first, 0)};
  }
  Interval picture(std::int64_t whole) const {
    const Interval all = taken(whole);
    if (centre_crop == 0 || all.extent <= centre_crop) return all;
    return {all.start + (all.extent - centre_crop) / 2, centre_crop};
  }
  bool operator==(const Varying&) const = default;
};

}  // namespace fastshard
