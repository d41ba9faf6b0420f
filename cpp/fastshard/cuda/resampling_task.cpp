#include "fastshard/cuda/resampling_task.hpp"

#include <cmath>

#include "fastshard/cuda/kernels/resampling.hpp"

namespace fastshard::cuda {
namespace {

static_assert(fraction_bits == coordinate_bits);
static_assert(static_cast<int>(Resample::vote) == static_cast<int>(Resampling::How::vote) &&
              static_cast<int>(Resample::linear) == static_cast<int>(Resampling::How::linear));
static_assert(static_cast<int>(PadMode::edge) == static_cast<int>(Resampling::Padding::edge) &&
              static_cast<int>(PadMode::reflect) == static_cast<int>(Resampling::Padding::reflect));

// Padding is filled in, as a stored value would be.
Bits working_pad(const fastshard::Resampling& resampling, double value, float fill) {
  const bool is_missing = std::isnan(value) || std::ranges::count(resampling.nodata, value) > 0;
  if (!resampling.fills.empty() && is_missing) return bits_of(fill);
  const Type working = type_of(resampling.values.from);
  return working.family == Family::real ? rounded(value, working) : saturated(value, working);
}

}  // namespace

void ResamplingTask::take(const Mapping& mapping) {
  task_ = {};
  task_.flat = mapping.flat;
  task_.separable = mapping.separable;
  for (int axis = 0; axis < 3; ++axis) {
    Resampling::Side& side = task_.sides[axis];
    std::ranges::copy(mapping.matrix[axis], side.slopes);
    side.centre = mapping.centre[axis];
    side.start = mapping.start(axis);
    side.first_edge = mapping.edges.first[axis];
    side.end_edge = mapping.edges.end[axis];
    side.scene = side.box_extent = 1;
    side.size = narrowed(mapping.size[axis]);
    side.steepest = mapping.steepest(axis);
    side.radius = mapping.radius(axis, side.slopes[side.steepest]);
    side.taps = narrowed(static_cast<std::int64_t>(2 * side.radius) + 1);
    side.held_low = mapping.regridding[axis].low;
    side.held_high = mapping.regridding[axis].high;
    side.held_extent = mapping.separable ? mapping.regridding[axis].extent : 0;
  }
  planes_.clear();
  nodata_ = {};
}

void ResamplingTask::describe(const Program& program, const Job& job, const Source& source) {
  const Recipe& recipe = program.recipe;
  const Operand& operand = *job.operand;
  take(operand.placed->mapping);
  for (const Axis& axis : recipe.axes) {
    if (axis.grid < 0) continue;
    Resampling::Side& side = task_.sides[axis.grid];
    const Interval scene = operand.placed->scene[axis.grid];
    side.scene = scene.extent;
    side.box_first = -operand.within(axis.stored, scene.start);
    side.box_extent = narrowed(operand.box.count(axis.stored));
    side.stride = source.view.strides[axis.stored];
  }
  task_.blank = program.blank;
  task_.stored = type_of(recipe.stored);
  task_.working = type_of(program.resampled.from);
  task_.to_size = size_of(recipe.made);
  task_.padding = static_cast<Resampling::Padding>(recipe.pad.mode);
  list_planes(recipe, job, source.view);
}

void ResamplingTask::list_planes(const Recipe& recipe, const Job& job, const BoxView& view) {
  if (!recipe.resampling) return;
  const fastshard::Resampling& resampling = *recipe.resampling;
  const Operand& operand = *job.operand;
  task_.how = static_cast<Resampling::How>(resampling.how);
  task_.fills = !resampling.fills.empty();
  nodata_ = resampling.nodata;
  maps_.clear();
  std::int64_t count = 1;
  for (const Axis& axis : recipe.axes) {  // The resampled ones come last.
    if (axis.grid < 0) count *= maps_.emplace_back(axis, *job.draw, &operand.box).extent;
  }
  const auto offset_of = [&](int axis, std::int64_t index) {
    return view.place(*recipe.region, axis, operand.within(axis, index)) * view.strides[axis];
  };
  for (std::int64_t number = 0; number < count; ++number) {
    Resampling::Plane plane{0, 0, 0, 1, 0, 0, 0, false};
    bool is_outside = false;
    std::int64_t rest = number;
    for (std::size_t at = maps_.size(); at-- > 0; rest /= maps_[at].extent) {
      const AxisMap& map = maps_[at];
      const std::int64_t index = map.at(rest % map.extent, operand.box.whole(map.stored), recipe.pad.mode);
      is_outside = is_outside || index < 0;
      plane.is_padding =
          plane.is_padding || map.at(rest % map.extent, operand.box.whole(map.stored), PadMode::constant) < 0;
      plane.offset += offset_of(map.stored, index);
      if (recipe.axes[at].name != 'C') continue;
      const Recipe::Terms terms = recipe.terms(rest % map.extent, operand.placed->mapping);
      plane = {plane.offset,    0, 0, terms.own, terms.partner, 0, narrowed(rest % map.extent),
               plane.is_padding};
      if (terms.partner != 0)
        plane.partner_offset = offset_of(map.stored, terms.partner_channel) - offset_of(map.stored, index);
    }
    plane.partner_offset += plane.offset;
    if (is_outside) plane.offset = plane.partner_offset = outside;
    if (task_.fills) plane.fill = resampling.fills[plane.channel % resampling.fills.size()];
    plane.pad = working_pad(resampling, recipe.pad.value, plane.fill);
    planes_.push_back(plane);
  }
}

void ResamplingTask::describe_enlarging(const Triple& small, const Triple& size, std::int64_t planes) {
  take(Mapping({.extent = small, .resized = size, .window = size, .size = size}));
  std::int64_t stride = sizeof(float);
  for (int axis = 2; axis >= 0; stride *= small[axis--]) {
    task_.sides[axis].scene = task_.sides[axis].box_extent = small[axis];
    task_.sides[axis].stride = stride;
  }
  task_.stored = task_.working = type_of(DType::float32);
  task_.to_size = sizeof(float);
  for (std::int64_t plane = 0; plane < planes; ++plane)
    planes_.push_back({plane * stride, plane * stride, 0, 1, 0, 0, 0, false});
}

Entry ResamplingTask::add(Draft& draft, Address values, const Spot& from, const Spot& to, bool enlarges) {
  const bool filtered = is_filtered(task_);
  std::int64_t table_bytes = 0;
  std::int64_t indices = 0;
  std::int64_t lowest = 0;
  std::int64_t highest = task_.stored.size;
  for (int axis = 0; axis < 3; ++axis) {
    Resampling::Side& side = task_.sides[axis];
    side.table = table_bytes;
    table_bytes += filtered ? (side.taps + std::int64_t{1}) * task_.sides[crossed_axis(task_, axis)].size * 8
                            : side.size * std::int64_t{24};
    indices += side.size;
    (side.stride < 0 ? lowest : highest) += side.stride * (side.box_extent - 1);
  }
  for (const Resampling::Plane& plane : planes_) {
    if (plane.offset == outside) continue;
    from.checked(std::min(plane.offset, plane.partner_offset) + lowest,
                 std::max(plane.offset, plane.partner_offset) + highest);
  }
  task_.tables = draft.allocate_scratch(table_bytes).at;
  task_.values = values;
  task_.planes = narrowed(std::ssize(planes_));
  task_.nodata = nodata_.size();
  const Entry entry{draft.write(task_, planes_, nodata_), from.at, to.checked(0, elements() * task_.to_size),
                    narrowed(places()), 0};
  draft.add(Stage::tabulate, {entry.task, 0, 0, narrowed(indices), 0});
  draft.add(enlarges ? Stage::enlarge : (filtered ? Stage::resize : Stage::warp), entry);
  return entry;
}

}  // namespace fastshard::cuda
