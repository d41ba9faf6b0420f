// Finds how near to the edges of their scenes a cutter's patches come.
#pragma once

#include "fastshard/patches/grid.hpp"
#include "fastshard/patches/place_set.hpp"

namespace fastshard {

class MarginFinder {
 public:
  explicit MarginFinder(const Tiling& tiling) : tiling_(tiling) {
    margins_.before.fill(farther_than_any);
    margins_.after.fill(farther_than_any);
  }

  const Margins& margins() const { return margins_; }

  void add(const PerCut& origin, const PerCut& extent) {
    for (int axis = 0; axis < tiling_.axes; ++axis) add(axis, origin[axis], origin[axis], extent);
  }

  // Places of the scene's grid: those of the set, or without one all.
  void add_places(const PlaceSet* set, const PerCut& extent) {
    const Grid grid = tiling_.over(extent);
    const PerCut counts{grid.along[0].count, grid.along[1].count, grid.along[2].count, grid.along[3].count};
    const auto origin = [&](int axis, std::int64_t index) { return grid.along[axis].origin(index); };
    const PlaceSet::Run all{0, grid.count(), 0};
    if (all.length > 0) add_runs(set != nullptr ? set->runs() : std::span(&all, 1), counts, extent, origin);
  }

  // The patches that are centred on these elements.
  void add_focused(const PlaceSet& elements, const PerCut& extent) {
    add_runs(elements.runs(), extent, extent,
             [&](int axis, std::int64_t index) { return tiling_.centred_on(index, extent[axis], axis); });
  }

 private:
  static constexpr std::int64_t farther_than_any = std::int64_t{1} << 60;

  void add(int axis, std::int64_t lowest, std::int64_t highest, const PerCut& extent) {
    margins_.before[axis] = std::min(margins_.before[axis], lowest);
    margins_.after[axis] = std::min(margins_.after[axis], extent[axis] - tiling_.size[axis] - highest);
  }

  template <class Origin>
  void add_runs(std::span<const PlaceSet::Run> runs, const PerCut& counts, const PerCut& extent,
                const Origin& origin) {
    for (const PlaceSet::Run& run : runs) {
      std::int64_t first = run.start;
      std::int64_t last = run.start + run.length - 1;
      for (int axis = tiling_.axes - 1; axis >= 0; first /= counts[axis], last /= counts[axis--]) {
        const std::int64_t count = counts[axis];
        const bool wraps = first / count != last / count;
        add(axis, origin(axis, wraps ? 0 : first % count), origin(axis, wraps ? count - 1 : last % count),
            extent);
      }
    }
  }

  Tiling tiling_;
  Margins margins_{};
};

}  // namespace fastshard
