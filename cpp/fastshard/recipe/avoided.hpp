// Where the values of an Avoid lie, held in memory so that a draw can look without reading.
#pragma once

#include "fastshard/recipe/geometry.hpp"

namespace fastshard {

struct Avoided {
  // Consecutive cells of a row, at each of whose positions at most `count` elements are avoided.
  struct Run {
    std::int64_t start;
    std::int64_t end;
    std::int64_t count;
  };
  // A scene's cells have 2^level positions along each cut axis, and are numbered in C order.
  struct Cells {
    int level = 0;
    std::vector<Run> runs = {};  // In order.
  };

  const Array* array;
  double share;
  std::int64_t depth;  // The elements at one position.
  std::vector<Cells> scenes = {};
};

// What one field shows of a scene. The cut axes that it does not resample show the patch.
struct Sight {
  const Geometry& geometry;
  const Placed& placed;
  std::int64_t scene;
  int axes;  // That are cut.
  PerCut extent;
  std::array<Interval, max_cut_axes> patch;  // Within the scene.
  bool blends;  // Whether an output takes after all its neighbours, or only the nearest.
};

// Whether at most the rule's share of the outputs can take after avoided values. Constant padding counts for
// nothing.
bool keeps(const Avoided& rule, const Sight& sight);

}  // namespace fastshard
