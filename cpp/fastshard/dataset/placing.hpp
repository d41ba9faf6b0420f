// Where an axis of an array lies on the scenes' grid. Places count edges: pixel i reaches from i to i + 1.
#pragma once

#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include "fastshard/files/range_index.hpp"

namespace fastshard {

class Scenes;

// So many pixels of one kind for so many of another.
struct Ratio {
  std::int64_t num = 1;
  std::int64_t den = 1;

  static Ratio reduced(std::int64_t num, std::int64_t den) {
    const std::int64_t common = std::gcd(num, den);
    return {num / common, den / common};
  }
  bool is_one() const { return num == den; }
  bool keeps_whole(std::int64_t count) const { return count % den == 0; }
  std::int64_t of(std::int64_t count) const { return den == 1 ? count * num : count * num / den; }
  std::int64_t at_least(std::int64_t count) const { return (count * num + den - 1) / den; }
  Ratio inverse() const { return {den, num}; }
  double value() const { return static_cast<double>(num) / static_cast<double>(den); }
  bool operator==(const Ratio&) const = default;
};

// In one scene, the grid's place g is the stored place start + step g.
struct AxisPlace {
  double step = 1;
  double start = 0;
  std::int64_t extent = 0;  // The grid's.
  std::int64_t stored = 0;
  bool is_reversed = false;  // Stored places count from the far end.

  bool operator==(const AxisPlace&) const = default;
};

// Fields are planned in *own pixels*, `ratio` of them for each of the grid's, and in every scene alike.
struct Placing {
  const AxisPlace& at(std::int64_t scene) const;
  bool lies_like(const Placing& other) const;
  std::uint64_t fingerprint() const;

  const Scenes* scenes = nullptr;
  RangeIndex rows = {};
  std::vector<AxisPlace> places = {};  // One for each run of those.
  int axis = 2;                        // Among z, y and x.
  Ratio ratio = {};
  bool is_aligned = true;    // Own pixels are stored ones.
  bool is_direct = true;     // They also start and end where the grid does.
  bool counts_crops = true;  // Crops are given in the grid's pixels.
  double spacing = 0;        // Of the grid, if it was given one.
  double longest_step = 0;
  std::string problem = {};  // Why it has no resolution of its own, and `ratio` is 1.
};

// The same, as one field sees it.
struct OnGrid {
  std::shared_ptr<const Placing> placing = {};  // Null off the grid.
  Ratio ratio = {};
  std::int64_t unit = 1;  // The grid's pixels in one of the coarsest array's.
  bool is_resampled = false;

  std::int64_t extent(std::int64_t scene) const { return ratio.at_least(placing->at(scene).extent); }
  bool counts_crops() const { return placing && placing->counts_crops; }
  bool operator==(const OnGrid&) const = default;
};

}  // namespace fastshard
