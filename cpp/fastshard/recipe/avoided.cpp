// The output is halved until a tile reads no avoided value, or is small enough to look at each of its
// elements. So the work follows the avoided values' outline. Coordinates are the warper's own, to the bit.

#include "fastshard/recipe/avoided.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t max_tile_outputs = 512;
constexpr std::int64_t max_tile_side = 128;                 // In the scene.
constexpr std::int64_t outside = -(std::int64_t{1} << 60);  // Any sum with it is negative.

using Cuts = std::array<Interval, max_cut_axes>;
using Runs = std::span<const Avoided::Run>;

// From the first that ends after `cell`, which is usually near.
Runs from(Runs runs, std::int64_t cell) {
  std::size_t step = 1;
  for (; step <= runs.size() && runs[step - 1].end <= cell; step *= 2) runs = runs.subspan(step);
  const Runs near = runs.first(std::min(step - 1, runs.size()));
  return runs.subspan(std::ranges::upper_bound(near, cell, {}, &Avoided::Run::end) - near.begin());
}

struct Scratch {
  std::vector<std::int64_t> terms[3][3];
  std::vector<std::int64_t> offsets[3];  // In `counts`, of each index that a tile reads.
  std::vector<std::int64_t> planes;      // The same for the positions along the other cut axes.
  std::vector<std::int64_t> counts;
};

thread_local Scratch thread_scratch;

// Its boxes of cells have the cut axes last, so that rows run along the fourth.
class Tally {
 public:
  Tally(const Avoided& rule, const Sight& sight)
      : rule_(rule),
        sight_(sight),
        mapping_(sight.placed.mapping),
        cells_(rule.scenes[sight.scene]),
        scratch_(thread_scratch),
        down_(sight.blends ? 0 : whole_pixel / 2),
        up_(sight.blends ? whole_pixel - 1 : whole_pixel / 2) {
    const int first = max_cut_axes - sight.axes;
    patch_.fill({0, 1});
    for (int cut = 0; cut < sight.axes; ++cut) {
      extent_[first + cut] = ((sight.extent[cut] - 1) >> cells_.level) + 1;
      patch_[first + cut] = sight.patch[cut];
    }
    for (int axis = 0; axis < 3; ++axis) {
      const int cut = sight.geometry.cut_axis(axis);
      cut_[axis] = cut < 0 ? -1 : first + cut;
      if (cut >= 0) patch_[first + cut] = {0, 1};
    }
    for (const Interval& span : patch_) planes_ *= span.extent;
  }

  bool keeps() {
    if (planes_ == 0 || is_clear(cells_of(mapping_.reach(Resample::nearest)))) return true;
    for (int i = 0; i < 9; ++i) mapping_.tabulate(i / 3, i % 3, scratch_.terms[i / 3][i % 3]);
    inside_ = mapping_.size[0] * mapping_.size[1] * mapping_.size[2];
    add({{}, mapping_.size});
    return is_within_share();
  }

 private:
  bool is_within_share() const {
    return avoided_ == 0 ||
           static_cast<double>(avoided_) / (static_cast<double>(inside_) * planes_ * rule_.depth) <=
               rule_.share;
  }

  std::int64_t scene_extent(int axis) const { return sight_.placed.scene[axis].extent; }

  Cuts cells_of(const Bounds& read) const {
    Cuts box = patch_;
    for (int axis = 0; axis < 3; ++axis) {
      if (cut_[axis] < 0) continue;
      box[cut_[axis]] =
          covering(read.first[axis], read.end[axis], scene_extent(axis), sight_.geometry.mode());
      box[cut_[axis]].start += sight_.placed.scene[axis].start;
    }
    for (Interval& span : box)
      span = {span.start >> cells_.level,
              ((span.end() - 1) >> cells_.level) - (span.start >> cells_.level) + 1};
    return box;
  }

  // Calls visit(place in the box, length, count) for as long as it returns true.
  template <class Visit>
  bool all_runs(const Cuts& box, const Visit& visit) const {
    Runs runs = cells_.runs;
    std::int64_t place = 0;
    for (std::int64_t t = box[0].start; t < box[0].end(); ++t) {
      for (std::int64_t z = box[1].start; z < box[1].end(); ++z) {
        for (std::int64_t y = box[2].start; y < box[2].end() && !runs.empty(); ++y, place += box[3].extent) {
          const std::int64_t first = ((t * extent_[1] + z) * extent_[2] + y) * extent_[3] + box[3].start;
          const std::int64_t end = first + box[3].extent;
          runs = from(runs, first);
          for (auto run = runs.begin(); run != runs.end() && run->start < end; ++run) {
            const std::int64_t start = std::max(run->start, first);
            if (!visit(place + start - first, std::min(run->end, end) - start, run->count)) return false;
          }
        }
      }
    }
    return true;
  }

  bool is_clear(const Cuts& box) const {
    return all_runs(box, [](auto...) { return false; });
  }

  void add(const Bounds& tile) {
    Bounds read;
    Triple sides{};
    std::int64_t longest_read = 0;
    bool overhangs = false;
    for (int axis = 0; axis < 3; ++axis) {
      std::int64_t low = down_;
      std::int64_t high = up_;
      for (int along = 0; along < 3; ++along) {  // Terms only rise or only fall.
        const std::vector<std::int64_t>& terms = scratch_.terms[axis][along];
        low += std::min(terms[tile.first[along]], terms[tile.end[along] - 1]);
        high += std::max(terms[tile.first[along]], terms[tile.end[along] - 1]);
      }
      read.first[axis] = low >> coordinate_bits;
      read.end[axis] = (high >> coordinate_bits) + 1;
      sides[axis] = tile.end[axis] - tile.first[axis];
      longest_read = std::max(longest_read, read.end[axis] - read.first[axis]);
      overhangs = overhangs || read.first[axis] < 0 || read.end[axis] > scene_extent(axis);
    }
    const Cuts box = cells_of(read);
    const bool loses_outputs = overhangs && rule_.share > 0 && sight_.geometry.mode() == PadMode::constant;
    if (!loses_outputs && is_clear(box)) return;
    if (sides[0] * sides[1] * sides[2] <= max_tile_outputs && longest_read <= max_tile_side) {
      paint(box, read);
      add_elements(tile, read.first);
      return;
    }
    const auto longest = std::ranges::max_element(sides) - sides.begin();
    Bounds first = tile;
    Bounds second = tile;
    first.end[longest] = second.first[longest] = tile.first[longest] + sides[longest] / 2;
    add(first);
    if (is_within_share()) add(second);
  }

  void paint(const Cuts& box, const Bounds& read) {
    PerCut strides{};
    std::int64_t cells = 1;
    for (int cut = max_cut_axes - 1; cut >= 0; cells *= box[cut--].extent) strides[cut] = cells;
    scratch_.counts.assign(cells, 0);
    all_runs(box, [&](std::int64_t place, std::int64_t length, std::int64_t count) {
      std::fill_n(&scratch_.counts[place], length, count);
      return true;
    });
    const auto offset = [&](int cut, std::int64_t index) {
      return cut < 0 ? 0 : ((index >> cells_.level) - box[cut].start) * strides[cut];
    };
    for (int axis = 0; axis < 3; ++axis) {
      scratch_.offsets[axis].clear();
      for (std::int64_t index = read.first[axis]; index < read.end[axis]; ++index) {
        const std::int64_t stored = padded_index(index, scene_extent(axis), sight_.geometry.mode());
        scratch_.offsets[axis].push_back(
            stored < 0 ? outside : offset(cut_[axis], stored + sight_.placed.scene[axis].start));
      }
    }
    scratch_.planes.assign(planes_, 0);
    for (std::int64_t cut = 0, inner = 1; cut < max_cut_axes; inner *= patch_[cut++].extent) {
      for (std::int64_t plane = 0; patch_[cut].extent > 1 && plane < planes_; ++plane)
        scratch_.planes[plane] +=
            offset(static_cast<int>(cut), patch_[cut].start + plane / inner % patch_[cut].extent);
    }
  }

  void add_elements(const Bounds& tile, const Triple& corner) {
    for (std::int64_t z = tile.first[0]; z < tile.end[0]; ++z) {
      for (std::int64_t y = tile.first[1]; y < tile.end[1]; ++y) {
        Triple row{};
        for (int axis = 0; axis < 3; ++axis)
          row[axis] = scratch_.terms[axis][0][z] + scratch_.terms[axis][1][y] - corner[axis] * whole_pixel;
        for (std::int64_t x = tile.first[2]; x < tile.end[2]; ++x)
          add_element({row[0] + scratch_.terms[0][2][x], row[1] + scratch_.terms[1][2][x],
                       row[2] + scratch_.terms[2][2][x]});
      }
    }
  }

  // Neighbours may be avoided in different channels, so their counts add up.
  void add_element(const Triple& point) {
    std::int64_t nearest = 0;
    std::int64_t taps[8] = {0};
    int count = 1;
    for (int axis = 0; axis < 3; ++axis) {
      const std::int64_t* const offsets = scratch_.offsets[axis].data();
      const std::int64_t low = offsets[(point[axis] + down_) >> coordinate_bits];
      const std::int64_t high = offsets[(point[axis] + up_) >> coordinate_bits];
      nearest += offsets[(point[axis] + whole_pixel / 2) >> coordinate_bits];
      for (int i = 0; i < count; ++i) {
        taps[count + i] = taps[i] + high;
        taps[i] += low;
      }
      if (high != low) count *= 2;
    }
    if (nearest < 0) --inside_;
    for (const std::int64_t plane : scratch_.planes) {
      std::int64_t sum = 0;
      for (const std::int64_t tap : std::span(taps, count)) sum += tap < 0 ? 0 : scratch_.counts[tap + plane];
      avoided_ += std::min(sum, rule_.depth);
    }
  }

  const Avoided& rule_;
  const Sight& sight_;
  const Mapping& mapping_;
  const Avoided::Cells& cells_;
  Scratch& scratch_;
  std::int64_t down_;  // What rounds a coordinate to its lowest neighbour, and to its highest.
  std::int64_t up_;
  PerCut extent_{1, 1, 1, 1};  // In cells.
  Cuts patch_;                 // Along the cut axes that are not resampled.
  std::array<int, 3> cut_{};   // For z, y and x, their place in a box, or -1.
  std::int64_t planes_ = 1;
  std::int64_t inside_ = 0;  // Outputs that are not known to be constant padding.
  std::int64_t avoided_ = 0;
};

}  // namespace

bool keeps(const Avoided& rule, const Sight& sight) {
  return rule.scenes[sight.scene].runs.empty() || Tally(rule, sight).keeps();
}

}  // namespace fastshard
