#include "fastshard/recipe/log_padding.hpp"

#include <cmath>

#include "fastshard/dataset/field_values.hpp"
#include "fastshard/recipe/avoided.hpp"
#include "fastshard/recipe/geometry.hpp"

namespace fastshard {
namespace {

// What the logarithm is taken of, in the lowest of the channels that no clip saves.
double lowest_unclipped(const FieldLayout& field) {
  const bool missing =
      std::isnan(field.pad.value) || std::ranges::count(field.rules.nodata, field.pad.value) > 0;
  double lowest = INFINITY;
  for (const Scaling& channel : field.scaling) {
    const double value = remapped(field.rules, missing ? channel.fill.value_or(NAN) : field.pad.value);
    if (std::isinf(channel.low) && value < lowest) lowest = value;
  }
  return lowest;
}

bool is_certain(const Range& range, double neutral) {
  return range.chance == 1 && (range.low != neutral || range.high != neutral);
}

// Stand for all that a range can draw.
std::vector<double> angles_in(const Augment& augment, std::size_t about) {
  if (about >= augment.rotate.size() || augment.rotate[about].chance == 0) return {0};
  const Range& range = augment.rotate[about];
  const double width = std::min(range.high - range.low, 360.0);
  const int steps = std::min(static_cast<int>(std::ceil(4 * width)), augment.tilts() ? 48 : 1440);
  std::vector<double> angles{range.low};
  for (int step = 1; step <= steps; ++step) angles.push_back(range.low + width * step / steps);
  if (range.chance < 1) angles.push_back(0);
  return angles;
}

// For each of z, y and x, how many stored pixels beyond its picture's outermost a warp can read.
Lengths overreach(const FieldLayout& field, const Augment& augment) {
  const Range range = augment.scale.value_or(Range{.chance = 0});
  const double scale = range.chance == 0 ? 1 : std::max(range.high, range.chance < 1 ? 1.0 : 0.0);
  std::array<Axis, 3> axes;
  Lengths windows{1, 1, 1};  // The largest.
  Lengths arms{};            // From its centre to its outermost point.
  for (const Axis& axis : field.axes) {
    if (axis.role < 0) continue;
    const bool drawn = augment.resizes() && axis.grid > 0;
    axes[axis.grid] = axis;
    windows[axis.grid] = drawn ? axis.padded_extent() : axis.extent;
    arms[axis.grid] = scale * windows[axis.grid] * (1 - 1.0 / axis.extent) / 2;
  }
  const Geometry geometry(field, augment);
  Matrix stretched{};
  for (int i = 0; i < 9; ++i) stretched[i / 3][i % 3] = geometry.stretch(i / 3, i % 3) * arms[i % 3];
  Lengths farthest{};
  const std::array angles{angles_in(augment, 0), angles_in(augment, 1), angles_in(augment, 2)};
  const auto add_turn = [&](const Matrix& turn) {
    for (int i = 0; i < 3; ++i) {
      double reach = 0;
      for (int j = 0; j < 3; ++j) reach += std::abs(turn[i][j]) * stretched[i][j];
      // A drawn window can be narrow along this axis, and lie at the edge.
      if (augment.resizes() && i > 0) reach += std::max(0.0, windows[i] / 2 - std::abs(turn[i][i]) * arms[i]);
      farthest[i] = std::max(farthest[i], reach);
    }
  };
  for (const double first : angles[0]) {
    for (const double second : angles[1]) {
      for (const double third : angles[2]) add_turn(rotation({first, second, third}));
    }
  }
  for (int i = 0; i < 3; ++i)
    farthest[i] = (farthest[i] - windows[i] / 2 + axes[i].pad()) * axes[i].shrink() + 0.5;
  return farthest;
}

// The least number of stored pixels between a picture and the edge of its scene.
std::int64_t room_along(const FieldLayout& field, const Axis& axis, const Margins& margins) {
  if (axis.varying) return 0;
  const Interval scene = axis.taken.value_or(Interval{0, field.row_shape[axis.stored - 1]});
  return std::min(
      axis.start - scene.start + (axis.cut >= 0 ? axis.on_grid.ratio.of(margins.before[axis.cut]) : 0),
      scene.end() - axis.start - axis.stored_extent() +
          (axis.cut >= 0 ? axis.on_grid.ratio.of(margins.after[axis.cut]) : 0));
}

// What reaches the padding, if anything does. A point must lie more than `tolerance` beyond the last pixel.
const char* cause_of_padding(const FieldLayout& field, const Augment& augment, const Cutter* cutter,
                             double tolerance) {
  const Margins margins = cutter != nullptr ? cutter->margins() : Margins{};
  const bool warps = field.is_augmented() && augment.warps();
  const Lengths beyond = warps ? overreach(field, augment) : Lengths{};
  const bool always_warps =
      warps &&
      (std::ranges::any_of(augment.rotate, [](const Range& range) { return is_certain(range, 0); }) ||
       (augment.scale && is_certain(*augment.scale, 1)));
  for (const Axis& axis : field.axes) {
    if (axis.slides) return "a window sticks out of its sequence";
    if (axis.cut < 0 && axis.role < 0) continue;
    const auto room = static_cast<double>(room_along(field, axis, margins));
    if (room < 0 && axis.indices.empty()) return "a patch overhangs its scene";
    const bool padded = axis.pad() > 0;
    // A warp reads the scene in place of that padding, but Avoid can take a warp away.
    if (padded && (!always_warps || (cutter != nullptr && !cutter->avoided()->empty())))
      return "augment pads the picture";
    if (warps && axis.role >= 0 && beyond[axis.grid] > room + tolerance + 1e-9)
      return padded ? "augment pads the picture" : "rotate or scale reaches beyond the scene";
  }
  return nullptr;
}

}  // namespace

void check_log_padding(const FieldLayout& field, const Augment& augment, const Cutter* cutter) {
  if (field.rules.log != Log::natural && field.rules.log != Log::db) return;
  const double lowest = lowest_unclipped(field);
  if (field.pad.mode != Padding::Mode::constant || lowest > 0) return;
  const double tolerance = lowest < 0 && field.resample == Resample::linear ? 0 : 0.5;
  if (const char* cause = cause_of_padding(field, augment, cutter, tolerance)) {
    refuse(field.label, ": ", cause, ", and log makes its padding infinite. ",
           "Give the field pad='reflect', pad='edge' or a positive pad, or a lower bound with clip.");
  }
}

}  // namespace fastshard
