#include "fastshard/recipe/geometry.hpp"

#include <cmath>

#include "fastshard/base/portable_math.hpp"
#include "fastshard/recipe/space.hpp"

namespace fastshard {
namespace {

// Changes `scene` from an axis's own pixels to those in which it has that place.
Regridding regrid(const OnGrid& on, const AxisPlace& place, bool is_aligned, Interval& scene) {
  Regridding found{.step = snapped(place.step / on.ratio.value())};
  const auto stored = [&](std::int64_t own) {
    return snapped(place.start + found.step * static_cast<double>(own));
  };
  const double low = stored(scene.start);
  const double high = stored(scene.end());
  const double around = is_aligned ? 0 : 1;  // The outermost pixels blend their neighbours.
  const auto first = std::clamp<std::int64_t>(std::llround(std::floor(low - around)), 0, place.stored - 1);
  scene = {first,
           std::clamp<std::int64_t>(std::llround(std::ceil(high + around)), first + 1, place.stored) - first};
  const auto start = static_cast<double>(first);
  found.start = low - start;
  if (is_aligned) return found;
  found = {found.step, found.start, low - start, high - start, scene.extent, on.placing->spacing > 0};
  if (!place.is_reversed) return found;
  const auto end = static_cast<double>(scene.extent);
  scene.start = place.stored - scene.end();
  return {-found.step, end - found.start, end - found.high, end - found.low, found.extent, found.is_sharp};
}

// In pixels so small that both the picture's and those that the crop counts in are whole.
void place_crop(const Axis& axis, const Draw& draw, bool windowed, Placement& placement) {
  const RandomCrop crop = axis.random_crop.value_or(RandomCrop{});
  if (!windowed && crop.ratio.keeps_whole(crop.unit)) return;
  const Window& window = draw.window;
  const Interval drawn =
      axis.grid == 1 ? Interval{window.top, window.height} : Interval{window.left, window.width};
  const auto [num, den] = crop.ratio;
  placement.resized[axis.grid] *= den;
  placement.offset[axis.grid] =
      (windowed ? drawn.start : draw.crop[axis.role] * crop.unit) * num - crop.pad * den;
  placement.window[axis.grid] = windowed ? drawn.extent * num : axis.extent * den;
}

// Whether its pixels have another size than those stored, before any augmentation.
bool is_rescaled(const Axis& axis, const AxisPlace& place) {
  const double step = axis.on_grid.is_resampled ? place.step / axis.on_grid.ratio.value() : 1;
  return snapped(axis.shrink() * step) != 1;
}

// A patch that `is_framed` by a constant still blends its real neighbours.
Regridding regridding_of(const Axis& axis, const Draw& draw, bool on_grid, bool is_framed, Interval& scene) {
  const OnGrid& on = axis.on_grid;
  const AxisPlace& place = on.placing->at(draw.patch.scene);
  if (on_grid) return regrid(on, {1, 0, place.extent, place.extent}, true, scene);
  const bool looks_around = is_framed && axis.cut >= 0 && is_rescaled(axis, place);
  if (!on.is_resampled && !looks_around) return {};
  return regrid(on, place, on.placing->is_aligned && !looks_around, scene);
}

// On a grid, a patch or a window equals that part of the whole scene, so filters reach beyond it. They leave
// a patch only as far as Avoid has allowed for: see SceneGrid::spill.
void open_edges(const Axis& axis, const AxisPlace& place, const Placement& placement, Placed& placed) {
  const int i = axis.grid;
  const Regridding& grid = placement.regridding[i];
  const bool rescaled = is_rescaled(axis, place);
  if (grid.extent > 0 || !(rescaled || place.step < 1)) return;
  const auto ratio = [](std::int64_t a, std::int64_t b) {
    return static_cast<double>(a) / static_cast<double>(b);
  };
  const double zoomed = grid.step * ratio(placement.extent[i], placement.resized[i]) *
                        ratio(placement.window[i], placement.size[i]);
  const bool is_allowed = rescaled && zoomed <= std::max(1.0, axis.shrink() * grid.step) + 1e-9;
  const auto stored = [&](std::int64_t own) {
    return snapped(grid.start + grid.step * static_cast<double>(own));
  };
  std::int64_t first = 0;
  std::int64_t end = placed.scene[i].extent;
  if (axis.cut >= 0 && !is_allowed) {
    first = std::clamp<std::int64_t>(std::llround(std::floor(stored(placement.origin[i]))), first, end - 1);
    end = std::clamp<std::int64_t>(std::llround(std::ceil(stored(placement.origin[i] + placement.extent[i]))),
                                   first + 1, end);
  }
  placed.mapping.edges.first[i] = first;
  placed.mapping.edges.end[i] = end;
}

}  // namespace

Interval covering(std::int64_t first, std::int64_t end, std::int64_t extent, Padding::Mode mode) {
  const Padding::Mode folding = mode == Padding::Mode::constant ? Padding::Mode::edge : mode;
  auto [low, high] = std::pair<std::int64_t, std::int64_t>(
      std::minmax(padded_index(first, extent, folding), padded_index(end - 1, extent, folding)));
  if (mode == Padding::Mode::reflect && extent > 1) {
    const std::int64_t period = 2 * (extent - 1);
    const auto passes = [&](std::int64_t index) {
      return ((index - first) % period + period) % period < end - first;
    };
    if (passes(0)) low = 0;
    if (passes(extent - 1)) high = extent - 1;
  }
  return {low, high - low + 1};
}

Geometry::Geometry(const FieldLayout& field, const Augment& augment)
    : varies_(field.varies()),
      augmented_(field.is_augmented()),
      windowed_(augmented_ && augment.resizes()),
      tilts_(augment.tilts()),
      resample_(field.resample),
      mode_(field.pad.mode),
      space_(field.space) {
  for (const Axis& axis : field.axes) {
    if (axis.grid >= 0) axes_[axis.grid] = axis;
  }
}

bool Geometry::operator==(const Geometry& other) const {
  return axes_ == other.axes_ && mode_ == other.mode_ &&
         (resample_ == Resample::linear) == (other.resample_ == Resample::linear);
}

double Geometry::stretch(int axis, int along) const {
  if (!space_ || (!tilts_ && (axis == 0 || along == 0))) return 1;
  const auto pixel = [&](int i) { return axes_[i].coarseness * axes_[i].shrink(); };
  return proportion(space_->stretch(axis, along) * pixel(along), pixel(axis));
}

Placed Geometry::place(const Draw& draw, const Box& box) const {
  if (!varies_) return place(axes_, draw, box);
  std::array<Axis, 3> own = axes_;
  for (Axis& axis : own) axis.size_for(axis.wholes_in(box, draw.patch.scene));
  return place(own, draw, box);
}

Placed Geometry::place(const std::array<Axis, 3>& axes, const Draw& draw, const Box& box,
                       bool on_grid) const {
  Placement placement;
  std::array<Interval, 3> scene{{{0, 1}, {0, 1}, {0, 1}}};
  if (augmented_) placement.warp = draw.warp;
  if (draw.warped && space_) placement.spacing = space_->spacing(draw.patch.scene);
  for (int i = 0; i < 3; ++i) {
    const Axis& axis = axes[i];
    if (axis.grid < 0) continue;
    const OnGrid& on = axis.on_grid;
    const AxisMap map(axis, draw);
    placement.resized[i] = map.picture.extent;
    placement.extent[i] = axis.stored_extent();
    placement.spacing[i] *= axis.coarseness;
    placement.offset[i] = map.crop;
    placement.window[i] = placement.size[i] = axis.extent;
    if (axis.role >= 0) {
      placement.flipped[i] = is_flipped(draw.orientation, axis.role);
      placement.transposed = (draw.orientation & transposed) != 0;
      placement.scaled[i] = true;
      placement.shift[i] = draw.shift[i] * on.ratio.value();
    }
    scene[i] = axis.taken.value_or(
        Interval{0, on.is_resampled ? on.extent(draw.patch.scene) : box.whole(axis.stored)});
    // As for fields that are not resampled, padding starts at the picture.
    const bool is_padded = axis.pad() > 0 && !placement.warps();
    if (is_padded) {
      const std::int64_t first = std::clamp(map.picture.start, scene[i].start, scene[i].end() - 1);
      scene[i] = {first,
                  std::clamp(map.picture.start + placement.extent[i], first + 1, scene[i].end()) - first};
    }
    placement.origin[i] = map.picture.start - scene[i].start;
    place_crop(axis, draw, windowed_ && i > 0, placement);
    if (on.placing)
      placement.regridding[i] =
          regridding_of(axis, draw, on_grid, is_padded && mode_ == Padding::Mode::constant, scene[i]);
  }
  Placed placed{Mapping(placement), scene};
  for (const Axis& axis : axes) {
    if (axis.on_grid.placing && !on_grid && !placement.warps())
      open_edges(axis, axis.on_grid.placing->at(draw.patch.scene), placement, placed);
  }
  return placed;
}

std::array<Interval, 3> Geometry::needed(const Draw& draw, const Box& box) const {
  auto [mapping, spans] = place(draw, box);
  const Bounds reach = mapping.reach(resample_);
  for (int i = 0; i < 3; ++i) {
    const Interval within = covering(reach.first[i], reach.end[i], spans[i].extent, mode_);
    spans[i] = {spans[i].start + within.start, within.extent};
  }
  return spans;
}

std::int64_t Geometry::largest(int axis, const Array& array, const Augment& augment) const {
  const OnGrid& on = axes_[axis].on_grid;
  if (const std::optional<Varying>& rule = axes_[axis].varying; rule && !on.is_resampled) return rule->most;
  std::int64_t stored = 1;
  for (const Segment& segment : array.segments) stored = std::max(stored, segment.shape[stored_axis(axis)]);
  if (array.pictures && stored_axis(axis) >= 2) stored = array.pictures->sides()[stored_axis(axis) - 2].most;
  if (varies_ || (space_ && space_->varies())) return stored;
  // The longest that each side of the window can be. A turn adds to a side at most the others times the sine.
  std::array<double, 3> sides{};
  double zoom = 1;
  for (int i = 0; i < 3; ++i) {
    sides[i] = windowed_ && i > 0 ? axes_[i].padded_extent() : axes_[i].extent;
    zoom = std::max(zoom, sides[i] / axes_[i].extent);
    sides[i] *= stretch(axis, i);
  }
  const double diagonal = std::sqrt(sides[0] * sides[0] + sides[1] * sides[1] + sides[2] * sides[2]);
  for (int about = static_cast<int>(augment.rotate.size()) - 1; augmented_ && about >= 0; --about) {
    const Range& range = augment.rotate[about];
    const double sine = sine_cosine_of_degrees(std::min(std::max(-range.low, range.high), 90.0)).sine;
    double& first = sides[about == 0 ? 1 : 0];
    double& second = sides[about == 2 ? 1 : 2];
    std::tie(first, second) = std::pair(first + sine * second, second + sine * first);
  }
  const double scale = augmented_ && augment.scale ? std::max(augment.scale->high, 1.0) : 1;
  double most = axes_[axis].shrink() * (std::min(sides[axis], diagonal) * scale + 2 * zoom) + 6;
  if (on.is_resampled) most = most * on.placing->longest_step / on.ratio.value() + 8;
  return static_cast<std::int64_t>(std::min(most, static_cast<double>(stored)));
}

}  // namespace fastshard
