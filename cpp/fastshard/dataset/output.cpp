#include "fastshard/dataset/output.hpp"

#include "fastshard/dataset/stack.hpp"

namespace fastshard {
namespace {

void check_long_enough(const Scenes& scenes, const FieldLayout& field, const Axis& axis,
                       const Varying& rule) {
  const bool needs_one = axis.dropped || axis.grid >= 0 || axis.pad() > 0;
  if (!needs_one || rule.picture(rule.smallest()).extent > 0) return;
  scenes.measure();
  for (std::int64_t scene = 0; scene < scenes.count(); ++scene) {
    if (const Varying::Wholes whole = axis.wholes_in(scenes, *field.array, scene);
        rule.picture(whole).extent == 0) {
      refuse(field.label, axis.dropped ? " takes an entry" : " is resampled or padded", " along ", axis.name,
             ", and sample ", scene, " (", scenes.describe(*field.array, scene), ") has only ",
             rule.taken(whole.own).extent == 0 ? whole.own : whole.across,
             ". Take a slice, or remove it from the data.");
    }
  }
}

void check_members_agree(const Scenes& scenes, const FieldLayout& field, const Axis& axis) {
  for (const Stack::Member& member : std::span(field.stack->members()).subspan(1)) {
    if (axis.stored == 0 && scenes.boundaries_of(*member.array) == scenes.boundaries_of(*field.array))
      continue;
    for (std::int64_t scene = 0; scene < scenes.count(); ++scene) {
      const std::int64_t ours = scenes.whole(*field.array, scene, axis.stored);
      const std::int64_t theirs =
          scenes.whole(*member.array, scene, field.stack->axis_in(member, axis.stored));
      if (ours == theirs) continue;
      refuse(field.label, " cannot stack sample ", scene, ": along ", axis.name, ", ",
             scenes.describe(*field.array, scene), " has ", ours, " and ",
             scenes.describe(*member.array, scene), " has ", theirs,
             ". Check that the files pair up, or give each a field.");
    }
  }
}

}  // namespace

const Output& matrix_model(std::span<const Output> outputs, int view) {
  // The most spatial axes, and then augmented.
  const auto rank = [&](const Output& output) {
    if (!output.layout || output.layout->view != view) return std::pair<std::int64_t, bool>(0, false);
    return std::pair<std::int64_t, bool>(std::ssize(output.layout->spatial_axes()), output.layout->augment);
  };
  const Output& best = *std::ranges::max_element(outputs, {}, rank);
  if (rank(best).first == 0) {
    const bool has_views = std::ranges::any_of(outputs, [](const Output& each) { return each.view != 0; });
    refuse("Info('matrix') describes the axes of a picture, volume or signal, and no Field",
           has_views ? concat(" of view ", view) : "", " has any. Add one, or check layout.");
  }
  return best;
}

OutputShape::OutputShape(const Scenes& scenes, std::span<const Output> outputs, std::size_t number)
    : scenes_(&scenes), array_(&scenes.layouts().scene_array()), type_(outputs[number].type) {
  const Output& output = outputs[number];
  if (output.layout) take_axes(*output.layout);
  if (const auto& model = outputs[output.model].layout; model && output.info >= Info::shape) {
    take_axes(*model);
    keep_lengthwise_axes(output.info, output.names_model);
  }
  if (output.info >= Info::shape) {
    const bool has_axes = output.info == Info::valid || output.info == Info::positions;
    Shape shape;
    if (output.info == Info::shape) shape = {std::ssize(type_.shape)};
    if (output.info == Info::offsets) shape = {2};
    counted_ = axes_.empty() ? 0 : axes_[0].extent;
    if (!has_axes) axes_.clear();
    type_ = {output.info == Info::valid ? DType::boolean
                                        : (output.info == Info::offsets ? DType::int32 : DType::int64),
             shape};
    for (const Axis& axis : axes_) type_.shape.push_back(axis.extent);
  }
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    if (!axes_[axis].is_open()) continue;
    type_.open |= std::uint64_t{1} << axis;
    if (axes_[axis].varying) type_.varying |= std::uint64_t{1} << axis;
  }
}

void OutputShape::take_axes(const FieldLayout& field) {
  array_ = field.array;
  label_ = field.label;
  type_ = field.type();
  std::ranges::copy_if(field.axes, std::back_inserter(axes_), [](const Axis& axis) { return !axis.dropped; });
  if (scenes_->steps_of(*array_).varying) boundaries_ = scenes_->boundaries_of(*array_);
}

// The window, or else the open axes, or else those that only a crop has closed.
void OutputShape::keep_lengthwise_axes(Info info, bool named) {
  if (info == Info::shape) return;
  const auto keep = [&](const auto& wanted) {
    if (std::ranges::none_of(axes_, wanted)) return false;
    std::erase_if(axes_, [&](const Axis& axis) { return !wanted(axis); });
    return true;
  };
  const char* const name =
      info == Info::valid ? "Info('valid')"
                          : (info == Info::positions ? "Positions()" : "Info('offsets') or Info('longest')");
  if (info == Info::valid && scenes_->window() > 0 && std::ranges::none_of(axes_, &Axis::is_open)) {
    if (!named || !keep([](const Axis& axis) { return axis.stored == 0; }))
      axes_ = {{.name = 'T', .extent = scenes_->window()}};
  } else if (!keep([](const Axis& axis) { return axis.is_open(); }) &&
             !keep([](const Axis& axis) { return axis.varying || axis.stored == 0 || axis.name == 'L'; }) &&
             axes_.size() != 1) {
    refuse(name, " runs along the axis that varies, and ", label_,
           " has none. Name another array, or call that axis L in layout.");
  }
  if (info != Info::valid && axes_.size() > 1)
    refuse(name, " runs along one axis, and ", label_, " varies along ", axes_.size(),
           ". Use Info('shape').");
}

std::int64_t OutputShape::typical_bytes() const {
  TensorType typical = type_;
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    if (const auto& rule = axes_[axis].varying)
      typical.shape[axis] = std::max<std::int64_t>(axes_[axis].sized(rule->usual()).extent, 1);
  }
  return typical.bytes();
}

Shape OutputShape::of(std::int64_t scene) const {
  Shape shape(type_.shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = extent(axis, scene);
  return shape;
}

std::vector<OutputShape> shapes_of(const Scenes& scenes, std::span<const Output> outputs) {
  std::vector<OutputShape> shapes;
  for (const Output& output : outputs) {
    shapes.emplace_back(scenes, outputs, shapes.size());
    if (!output.layout) continue;
    const FieldLayout& field = *output.layout;
    for (const Axis& axis : field.axes) {
      if (axis.varying) check_long_enough(scenes, field, axis, *axis.varying);
      if (axis.varying && field.stack != nullptr && !field.stack->is_mixed())
        check_members_agree(scenes, field, axis);
    }
  }
  return shapes;
}

void measure_pictures(FieldLayout& field) {
  if (!field.array->pictures || field.array->pictures->is_measured()) return;
  const PictureRows::Sides sides = field.array->pictures->measure();
  for (Axis& axis : field.axes) {
    if (axis.stored < 2 || !axis.varying) continue;
    const auto set = [&](auto& rule, int stored) {
      rule.least = sides[stored - 2].least;
      rule.typical = sides[stored - 2].typical;
      rule.most = field.row_shape[stored - 1] = sides[stored - 2].most;
    };
    set(*axis.varying, axis.stored);
    if (auto& square = axis.varying->square) set(*square, square->stored);
    axis.size_for(axis.varying->largest());
  }
}

FieldLayout sized_for(FieldLayout field, const Scenes& scenes, std::int64_t scene) {
  for (Axis& axis : field.axes) {
    if (!axis.varying) continue;
    const Varying::Wholes whole = axis.wholes_in(scenes, *field.array, scene);
    axis.size_for(whole);
    if (axis.stored > 0) field.row_shape[axis.stored - 1] = whole.own;
  }
  return field;
}

}  // namespace fastshard
