#pragma once

#include <cmath>
#include <optional>

#include "fastshard/store/box.hpp"

namespace fastshard {

// That share of a length, to the nearest pixel, and none only of nothing.
inline std::int64_t square_side(double share, std::int64_t shorter) {
  const std::int64_t side = std::llround(share * static_cast<double>(shorter));
  return std::min(shorter, std::max<std::int64_t>(side, 1));
}

// An axis along which each sample has its own stored extent, its `whole`, and what a field takes of that.
// A longer whole never gives less.
struct Varying {
  // A sample's stored extent along the axis, and along the other side of its square.
  struct Wholes {
    std::int64_t own;
    std::int64_t across = 0;
  };
  // A centre crop to a share of the shorter of two axes. All but the share describe the other one.
  struct Square {
    double share;
    int stored;
    std::int64_t least;
    std::int64_t typical;
    std::int64_t most;
    std::optional<std::int64_t> start;
    std::optional<std::int64_t> stop;

    bool operator==(const Square&) const = default;
  };

  std::int64_t least = 0;
  std::int64_t typical = 0;
  std::int64_t most = 0;
  std::optional<std::int64_t> start = {};  // As in a slice.
  std::optional<std::int64_t> stop = {};
  std::int64_t centre_crop = 0;  // These two cut only what is longer. 0 for none.
  std::int64_t random_crop = 0;
  bool rescaled = false;  // A drawn window is resized to the random crop.
  std::optional<Square> square = {};
  std::int64_t unit = 1;  // The centre crop starts at a multiple of this.

  Wholes smallest() const { return {least, square ? square->least : 0}; }
  Wholes usual() const { return {typical, square ? square->typical : 0}; }
  Wholes largest() const { return {most, square ? square->most : 0}; }

  Interval taken(std::int64_t whole) const {
    const auto bound = [&](std::int64_t at) {
      return std::clamp<std::int64_t>(at < 0 ? at + whole : at, 0, whole);
    };
    const std::int64_t first = bound(start.value_or(0));
    return {first, std::max<std::int64_t>(bound(stop.value_or(whole)) - first, 0)};
  }
  Interval picture(Wholes wholes) const {
    const Interval all = taken(wholes.own);
    std::int64_t side = centre_crop == 0 ? all.extent : std::min(all.extent, centre_crop);
    if (square) {
      const Varying other{.start = square->start, .stop = square->stop};
      side = square_side(square->share, std::min(all.extent, other.taken(wholes.across).extent));
    }
    return {all.start + (unit == 1 ? (all.extent - side) / 2 : (all.extent - side) / (2 * unit) * unit),
            side};
  }
  bool operator==(const Varying&) const = default;
};

}  // namespace fastshard
