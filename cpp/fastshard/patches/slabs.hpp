// How scans divide their reading. A slab is the positions that share an index on the first cut axis.
#pragma once

#include "fastshard/patches/value_reader.hpp"

namespace fastshard {

inline constexpr std::int64_t elements_per_read = std::int64_t{1} << 18;

inline std::int64_t slab_of(const PerCut& extent) { return extent[1] * extent[2] * extent[3]; }

inline std::int64_t slabs_per_read(const ValueReader& reader, const PerCut& extent) {
  return std::max<std::int64_t>(
      1, elements_per_read / std::max<std::int64_t>(1, slab_of(extent) * reader.depth()));
}

// Cuts an area into boxes of consecutive positions, each for one read. Calls visit(box, its first position
// in the area, its number of positions) in order.
template <class Visit>
void for_each_subarea(const Area& area, const ValueReader& reader, const Visit& visit) {
  const std::int64_t most =
      std::max<std::int64_t>(elements_per_read / std::max<std::int64_t>(reader.depth(), 1), 1024);
  int axis = max_cut_axes - 1;  // Those after it are whole in a subarea, and those before it single.
  std::int64_t inner = 1;
  for (; axis > 0 && inner * area.extent[axis] <= most; --axis) inner *= area.extent[axis];
  const std::int64_t positions = area_of(area.extent);
  for (std::int64_t position = 0; position < positions;) {
    Area subarea = area;
    std::int64_t rest = position / inner;
    const std::int64_t count =
        std::clamp<std::int64_t>(most / inner, 1, area.extent[axis] - rest % area.extent[axis]);
    for (int outer = axis; outer >= 0; rest /= area.extent[outer--]) {
      subarea.start[outer] += rest % area.extent[outer];
      subarea.extent[outer] = outer == axis ? count : 1;
    }
    visit(subarea, position, count * inner);
    position += count * inner;
  }
}

}  // namespace fastshard
