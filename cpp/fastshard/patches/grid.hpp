// Where patches may start in one scene.
#pragma once

#include <algorithm>

#include "fastshard/dataset/cutter.hpp"

namespace fastshard {

inline std::int64_t area_of(const PerCut& extent) { return extent[0] * extent[1] * extent[2] * extent[3]; }

// What becomes of the remainder of an axis: a last tile that ends at the edge, one that overhangs, or none.
enum class Edge : std::uint8_t { flush, pad, drop };

struct GridAxis {
  std::int64_t count = 1;
  std::int64_t stride = 1;
  std::int64_t last = 0;

  GridAxis() = default;
  GridAxis(std::int64_t extent, std::int64_t size, std::int64_t step, Edge edge) : stride(step) {
    const std::int64_t room = extent - size;
    if (room < 0) {
      count = extent > 0 && edge != Edge::drop ? 1 : 0;
      return;
    }
    count = room / stride + 1;
    last = (count - 1) * stride;
    // With gaps between the tiles, the next one may start beyond the edge.
    if (last == room || edge == Edge::drop || (edge == Edge::pad && last + stride >= extent)) return;
    ++count;
    last = edge == Edge::pad ? last + stride : room;
  }

  std::int64_t origin(std::int64_t index) const { return std::min(index * stride, last); }
};

// Its places are numbered in C order.
struct Grid {
  int axes = 0;
  std::array<GridAxis, 4> along = {};

  std::int64_t count() const { return along[0].count * along[1].count * along[2].count * along[3].count; }

  PerCut origin(std::int64_t place) const {
    PerCut origin{};
    for (int axis = axes - 1; axis > 0; --axis) {
      origin[axis] = along[axis].origin(place % along[axis].count);
      place /= along[axis].count;
    }
    origin[0] = along[0].origin(place);
    return origin;
  }
};

// What lays a grid over any scene. With the default stride and edge, it holds every place inside.
struct Tiling {
  int axes = 0;
  PerCut size = {1, 1, 1, 1};
  PerCut stride = {1, 1, 1, 1};
  Edge edge = Edge::flush;
  // Origins are multiples of these, as sizes and strides are. The last is rounded up if all must be covered.
  PerCut unit = {1, 1, 1, 1};
  bool covers = false;

  // How much of an axis the patches reach.
  std::int64_t reached(std::int64_t extent, int axis) const {
    if (unit[axis] == 1 || extent <= size[axis] || edge != Edge::flush) return extent;
    return (extent + (covers ? unit[axis] - 1 : 0)) / unit[axis] * unit[axis];
  }

  Grid over(const PerCut& extent) const {
    Grid grid{axes};
    for (int axis = 0; axis < axes; ++axis)
      grid.along[axis] = {reached(extent[axis], axis), size[axis], stride[axis], edge};
    return grid;
  }

  // Along one axis, the origin of the patch that holds an element as centrally as the edges allow.
  std::int64_t centred_on(std::int64_t element, std::int64_t extent, int axis) const {
    const std::int64_t origin =
        std::max<std::int64_t>(0, std::min(element - lead(axis), extent - size[axis]));
    return unit[axis] == 1 ? origin : origin / unit[axis] * unit[axis];
  }
  // Its number among all places.
  std::int64_t place_centred_on(std::int64_t element, std::int64_t extent, int axis) const {
    const std::int64_t origin = centred_on(element, extent, axis);
    return unit[axis] == 1 ? origin : origin / unit[axis];
  }
  // From an origin to the first element that is centred by it.
  std::int64_t lead(int axis) const { return size[axis] / 2 - unit[axis] / 2; }
};

}  // namespace fastshard
