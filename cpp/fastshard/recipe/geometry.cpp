#include "fastshard/recipe/geometry.hpp"

#include <cmath>

#include "fastshard/base/portable_math.hpp"
#include "fastshard/recipe/amounts.hpp"
#include "fastshard/recipe/space.hpp"

namespace fastshard {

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
    : augment_(field.is_augmented() ? augment : Augment{}),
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

std::int64_t Geometry::picture_extent(int axis) const {
  const std::optional<Axis>& found = axes_[axis];
  return found ? found->picture_extent() : 1;
}

double Geometry::shrink(int axis) const {
  const std::optional<Axis>& found = axes_[axis];
  return found ? found->shrink() : 1;
}

double Geometry::stretch(int axis, int along) const {
  if (!space_ || (!augment_.tilts() && (axis == 0 || along == 0))) return 1;
  const auto pixel = [&](int i) { return axes_[i].value_or(Axis{}).coarseness * shrink(i); };
  return proportion(space_->stretch(axis, along) * pixel(along), pixel(axis));
}

Geometry::Placed Geometry::place(const Draw& draw, const Segment& segment) const {
  constexpr Orientation flips[] = {flip_y, flip_x, flip_z};  // By role.
  Placement placement;
  std::array<Interval, 3> scene{{{0, 1}, {0, 1}, {0, 1}}};
  Triple pads{};
  if (draw.warped) placement.warp = draw_warp(augment_, draw);
  if (draw.warped && space_) placement.spacing = space_->spacing(draw.patch.scene);
  for (int i = 0; i < 3; ++i) {
    const std::optional<Axis>& axis = axes_[i];
    if (!axis) continue;
    pads[i] = axis->random_crop ? axis->random_crop->pad : 0;
    placement.origin[i] = axis->start + (axis->cut >= 0 ? draw.patch.origin[axis->cut] : 0);
    placement.resized[i] = picture_extent(i);
    placement.extent[i] = axis->stored_extent();
    placement.spacing[i] *= axis->coarseness;
    placement.window[i] = placement.size[i] = axis->extent;
    if (axis->role >= 0) {
      placement.offset[i] = draw.crop[axis->role] - pads[i];
      placement.flipped[i] = (draw.orientation & flips[axis->role]) != 0;
      placement.transposed = (draw.orientation & transposed) != 0;
      placement.scaled[i] = true;
      placement.shift[i] = draw.shift[i];
    }
    scene[i] = axis->taken.value_or(Interval{0, segment.shape[axis->stored]});
    if (pads[i] > 0 &&
        !placement.warps()) {  // As for fields that are not resampled, padding starts at the picture.
      const std::int64_t first = std::clamp(placement.origin[i], scene[i].start, scene[i].end() - 1);
      scene[i] = {first,
                  std::clamp(placement.origin[i] + placement.extent[i], first + 1, scene[i].end()) - first};
    }
    placement.origin[i] -= scene[i].start;
  }
  if (augment_.resizes()) {
    const Window window =
        draw_window(augment_, draw, picture_extent(1) + 2 * pads[1], picture_extent(2) + 2 * pads[2]);
    placement.offset = {placement.offset[0], window.top - pads[1], window.left - pads[2]};
    placement.window = {placement.window[0], window.height, window.width};
  }
  return {Mapping(placement), scene};
}

std::array<Interval, 3> Geometry::needed(const Draw& draw, const Segment& segment) const {
  auto [mapping, spans] = place(draw, segment);
  const Bounds reach = mapping.reach(resample_);
  for (int i = 0; i < 3; ++i) {
    const Interval within = covering(reach.first[i], reach.end[i], spans[i].extent, mode_);
    spans[i] = {spans[i].start + within.start, within.extent};
  }
  return spans;
}

std::int64_t Geometry::largest(int axis, const Array& array) const {
  // The longest that each side of the window can be. A turn adds to a side at most the others times the sine.
  std::array<double, 3> sides{};
  double zoom = 1;
  for (int i = 0; i < 3; ++i) {
    const Axis each = axes_[i].value_or(Axis{});
    const bool drawn = augment_.resizes() && i > 0;
    sides[i] = drawn ? picture_extent(i) + 2.0 * each.random_crop.value_or(RandomCrop{}).pad : each.extent;
    zoom = std::max(zoom, sides[i] / each.extent);
    sides[i] *= stretch(axis, i);
  }
  const double diagonal = std::sqrt(sides[0] * sides[0] + sides[1] * sides[1] + sides[2] * sides[2]);
  for (int about = static_cast<int>(augment_.rotate.size()) - 1; about >= 0; --about) {
    const Range& range = augment_.rotate[about];
    const double sine = sine_cosine_of_degrees(std::min(std::max(-range.low, range.high), 90.0)).sine;
    double& first = sides[about == 0 ? 1 : 0];
    double& second = sides[about == 2 ? 1 : 2];
    std::tie(first, second) = std::pair(first + sine * second, second + sine * first);
  }
  const double scale = augment_.scale ? std::max(augment_.scale->high, 1.0) : 1;
  const double most = shrink(axis) * (std::min(sides[axis], diagonal) * scale + 2 * zoom) + 6;
  std::int64_t stored = 1;
  for (const Segment& segment : array.segments) stored = std::max(stored, segment.shape[stored_axis(axis)]);
  return static_cast<std::int64_t>(std::min(most, static_cast<double>(stored)));
}

}  // namespace fastshard
