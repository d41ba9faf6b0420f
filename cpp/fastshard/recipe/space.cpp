#include "fastshard/recipe/space.hpp"

#include <cmath>

#include "fastshard/dataset/stack.hpp"

namespace fastshard {
namespace {

constexpr double max_stretch = 1e6;  // Keeps coordinates within their fixed point.

const Axis& grid_axis(const FieldLayout& field, int place) {
  return *std::ranges::find(field.axes, place, &Axis::grid);
}

// A length of each axis that turns, and 1 for any other.
template <class Measure>
Lengths measured(const FieldLayout& field, int first_axis, const Measure& measure) {
  Lengths lengths{1, 1, 1};
  for (int i = first_axis; i < 3; ++i) lengths[i] = static_cast<double>(measure(field, grid_axis(field, i)));
  return lengths;
}

double square_spacing(const FieldLayout& /*field*/, const Axis& axis) {
  return 1 / (axis.coarseness * axis.shrink());
}

bool are_equal(const Lengths& lengths, int first_axis) {
  return proportion(lengths[first_axis], lengths[2]) == 1 && proportion(lengths[1], lengths[2]) == 1;
}

// Arrays cover the same ground. Their pixels have one shape if their rows have the same proportions, or
// if what the fields' crops leave of them has.
Lengths coarseness_of(const FieldLayout& field, const FieldLayout& first, int first_axis) {
  const auto ratios = [&](const auto& measure) {
    Lengths lengths = measured(first, first_axis, measure);
    const Lengths own = measured(field, first_axis, measure);
    for (int i = 0; i < 3; ++i) lengths[i] /= own[i];
    return lengths;
  };
  const auto whole = [](const FieldLayout& of, const Axis& axis) { return of.row_shape[axis.stored - 1]; };
  const auto shown = [](const FieldLayout&, const Axis& axis) { return axis.stored_extent(); };
  for (const Lengths& each : {ratios(whole), ratios(shown)}) {
    if (are_equal(each, first_axis)) return each;
  }
  return ratios([&](const FieldLayout& of, const Axis& axis) {
    return axis.taken ? axis.taken->extent : whole(of, axis);
  });
}

}  // namespace

void Space::share(const Scenes& scenes, const Augment& augment, std::span<FieldLayout* const> fields) {
  std::vector<FieldLayout*> turned;
  std::ranges::copy_if(fields, std::back_inserter(turned), &FieldLayout::is_augmented);
  if (augment.rotate.empty() || turned.empty()) return;
  const int first_axis = augment.tilts() ? 0 : 1;
  for (FieldLayout* field : turned) {
    const Lengths coarseness = coarseness_of(*field, *turned[0], first_axis);
    for (Axis& axis : field->axes) axis.coarseness = axis.grid >= 0 ? coarseness[axis.grid] : 1;
  }
  const std::shared_ptr<const Space> space(new Space(scenes, first_axis, turned));
  for (FieldLayout* field : turned) field->space = space;
}

Space::Space(const Scenes& scenes, int first_axis, std::span<FieldLayout* const> fields)
    : scenes_(scenes), first_axis_(first_axis) {
  // Where no file says otherwise, one field has square pixels: the first that keeps its proportions, if any.
  const auto square = std::ranges::find_if(fields, [&](const FieldLayout* field) {
    const auto shrink = [](const FieldLayout&, const Axis& axis) { return axis.shrink(); };
    return are_equal(measured(*field, first_axis, shrink), first_axis) &&
           !(field->resized && field->varies());
  });
  if (square == fields.end() && fields[0]->varies()) resized_ = *fields[0];
  undeclared_ = measured(square != fields.end() ? **square : *fields[0], first_axis, square_spacing);
  const auto given = [](const FieldLayout&, const Axis& axis) {
    return axis.on_grid.placing ? axis.on_grid.placing->spacing : 0;
  };
  if (const Lengths spacing = measured(*fields[0], first_axis, given); std::ranges::min(spacing) > 0) {
    resized_.reset();
    note_stretch(undeclared_ = spacing);
    return;
  }
  for (const FieldLayout* field : fields) {
    if (!field->lies_between_pixels()) add_sources(*field);
  }
  bool all_declared = false;
  for (const Source& source : sources_) {
    all_declared = true;
    for (const Segment& segment : source.array->segments) {
      const std::optional<Lengths> spacing = declared(source, segment);
      if (spacing) note_stretch(*spacing);
      all_declared = all_declared && spacing;
    }
    if (all_declared) break;
  }
  if (!all_declared) note_stretch(undeclared_);
}

void Space::add_sources(const FieldLayout& field) {
  const std::vector<const Array*> arrays = field.arrays();
  for (std::size_t number = 0; number < arrays.size(); ++number) {
    Source source{arrays[number], {}, {1, 1, 1}};
    for (int i = first_axis_; i < 3; ++i) {
      const Axis& axis = grid_axis(field, i);
      source.stored[i] = field.stack != nullptr
                             ? field.stack->axis_in(field.stack->members()[number], axis.stored)
                             : axis.stored;
      source.coarseness[i] = axis.coarseness;
    }
    const auto declares = [&](const Segment& segment) { return declared(source, segment).has_value(); };
    if (std::ranges::any_of(source.array->segments, declares)) sources_.push_back(source);
  }
}

// It takes two lengths to say something of a rotation. A third that is missing is as the shorter.
std::optional<Lengths> Space::declared(const Source& source, const Segment& segment) const {
  if (segment.spacing.empty()) return std::nullopt;
  Lengths spacing{};
  double shortest = INFINITY;
  for (int i = first_axis_; i < 3; ++i) {
    const double length = std::abs(segment.spacing[source.stored[i]]);
    if (!std::isnormal(length)) continue;
    spacing[i] = length;
    shortest = std::min(shortest, length);
  }
  if (std::ranges::count(spacing, 0.0) > 1) return std::nullopt;
  for (int i = 0; i < 3; ++i)
    spacing[i] = std::clamp(spacing[i] / shortest, 1.0, max_stretch) / source.coarseness[i];
  return spacing;
}

void Space::note_stretch(const Lengths& spacing) {
  for (int axis = 0; axis < 3; ++axis) {
    for (int along = 0; along < 3; ++along)
      stretch_[axis][along] = std::max(stretch_[axis][along], spacing[along] / spacing[axis]);
  }
}

Lengths Space::spacing(std::int64_t scene) const {
  for (const Source& source : sources_) {
    if (const std::optional<Lengths> found = declared(source, *scenes_.place(*source.array, scene).segment))
      return *found;
  }
  return resized_ ? measured(sized_for(*resized_, scenes_, scene), first_axis_, square_spacing) : undeclared_;
}

}  // namespace fastshard
