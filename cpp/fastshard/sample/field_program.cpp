#include "fastshard/sample/field_program.hpp"

#include <numeric>

namespace fastshard {
namespace {

Axis& axis_named(FieldLayout& field, char name) { return *std::ranges::find(field.axes, name, &Axis::name); }

// A component that reads its partner, or changes sign, is only another pick and another scale.
void turn_vectors(FieldLayout& field, int orientation) {
  Axis& channels = axis_named(field, 'C');
  if (channels.picks.empty()) {
    channels.picks.resize(channels.extent);
    std::iota(channels.picks.begin(), channels.picks.end(), 0);
  }
  field.scaling.resize(channels.extent, Scaling(field.scaling[0]));
  for (std::int64_t i = 0; i < channels.extent; ++i) {
    const std::int64_t channel = channels.picks[i];
    for (const VectorChannels& vector : field.vectors) {
      if (channel != vector.y && channel != vector.x) continue;
      const bool swapped = (orientation & transposed) != 0;
      const bool flipped = (orientation & (channel == vector.y ? flip_y : flip_x)) != 0;
      if (swapped) channels.picks[i] = vector.y + vector.x - channel;
      if (flipped == (swapped && vector.y_up)) continue;
      Scaling& scaling = field.scaling[i];
      scaling = {0 - scaling.mean, -scaling.scale,
                 scaling.fill ? std::optional(-*scaling.fill) : std::nullopt, scaling.saturates};
    }
  }
}

FieldLayout oriented(FieldLayout field, int orientation) {
  if (orientation == upright) return field;
  Axis& rows = axis_named(field, 'H');
  Axis& columns = axis_named(field, 'W');
  if ((orientation & transposed) != 0) std::swap(rows.stride, columns.stride);
  for (const auto& [axis, flip] : {std::pair{&rows, flip_y}, std::pair{&columns, flip_x}}) {
    if ((orientation & flip) == 0) continue;
    field.offset += (axis->extent - 1) * axis->stride;
    axis->stride = -axis->stride;
  }
  if (!field.vectors.empty()) turn_vectors(field, orientation);
  return field;
}

// Two passes, by way of a dense copy whose innermost axes are `outer` and `inner`.
std::vector<Pass> by_way_of_planes(FieldLayout field, char outer, char inner, const Kernels& kernels) {
  std::vector<std::size_t> order(field.axes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) {
    return (field.axes[i].name == outer ? 1 : 0) + (field.axes[i].name == inner ? 2 : 0);
  });
  std::vector<Axis> planar(order.size());
  std::int64_t stride = size_of(field.stored);
  for (std::size_t i = order.size(); i-- > 0;) {
    Axis& axis = field.axes[order[i]];
    planar[i] = axis;
    axis.picks.clear();
    axis.stride = stride;
    stride *= axis.extent;
  }
  return {Pass(planar, field.offset, field.stored, field.stored, {Scaling{}}, kernels),
          Pass(field.axes, 0, field.stored, field.output, field.scaling, kernels)};
}

std::vector<Pass> plan_passes(const FieldLayout& field, const Kernels& kernels) {
  std::vector<Pass> single{
      Pass(field.axes, field.offset, field.stored, field.output, field.scaling, kernels)};
  if (!single[0].scalar() || !field.is_picture()) return single;
  // What is scalar work at once, such as turning and interleaving, is often not in two steps.
  for (const std::string_view inner : {"HW", "WH", "CW", "WC", "HC"}) {
    std::vector<Pass> both = by_way_of_planes(field, inner[0], inner[1], kernels);
    if (!both[0].scalar() && !both[1].scalar()) return both;
  }
  return single;
}

void check_default_layout(const FieldLayout& field, const std::vector<const FieldLayout*>& pictures) {
  const Shape& shape = field.row_shape;
  const std::int64_t height = shape.end()[-2];
  const std::int64_t width = shape.back();
  bool doubtful = false;
  if (shape.size() >= 3) {
    const std::int64_t before = shape.end()[-3];
    const bool looks_like_volume = shape.size() > 3 && width > 4;
    doubtful = !looks_like_volume &&
               ((width < height && width < before) || (before == height && height != width && height > 4));
  }
  for (const FieldLayout* other : pictures) {
    const Size size = other->picture();
    const bool same = size == field.picture();
    const bool scaled = height * size.width == width * size.height && width > 5;
    if (shape.size() == 2 && !same && !scaled && height * width <= size.height * size.width) doubtful = true;
  }
  if (doubtful) {
    refuse(
        field.label, " has rows of shape ", shape,
        ", whose last two axes may not be a picture's H and W. "
        "Name its axes with layout (such as 'HWC' or 'CHW'), or leave it alone with Field(augment=False).");
  }
}

}  // namespace

Size check_augment(const Augment& augment, const std::vector<const FieldLayout*>& fields) {
  if (!augment.any()) return {};
  std::vector<const FieldLayout*> pictures;
  bool any_picture = false;
  for (const FieldLayout* field : fields) {
    any_picture = any_picture || field->is_picture();
    if (field->augment && field->is_picture()) pictures.push_back(field);
  }
  if (!any_picture)
    refuse("augment needs a field with H and W axes, and there is none. Check layout, or remove augment.");
  Size slack;
  for (const FieldLayout* field : pictures) {
    if (!field->layout_given) check_default_layout(*field, pictures);
  }
  for (const FieldLayout* field : pictures) {
    const Size size = field->picture();
    const Size crop = augment.crop.value_or(size);
    if (augment.crop && size != pictures[0]->picture()) {
      refuse("One random crop serves all fields, but ", field->label, " is ", size.height, 'x', size.width,
             " and ", pictures[0]->label,
             " is not. Give them one size with Field(crop=), or use Field(augment=False).");
    }
    slack = {size.height - crop.height, size.width - crop.width};
    if (crop.height < 1 || crop.width < 1 || slack.height < 0 || slack.width < 0) {
      refuse("augment's crop ", crop.height, 'x', crop.width, " does not fit ", field->label, ", which is ",
             size.height, 'x', size.width, ". Choose a smaller crop.");
    }
    if (augment.rot90 && crop.height != crop.width) {
      refuse("Quarter turns need square samples, and ", field->label, " is ", crop.height, 'x', crop.width,
             ". Use augment='flips', or crop to a square.");
    }
  }
  return slack;
}

FieldProgram::FieldProgram(FieldLayout layout, const Augment& augment, const Kernels& kernels)
    : augmented_(augment.any() && layout.augment && layout.is_picture()) {
  if (augmented_ && augment.crop) {
    top_stride_ = axis_named(layout, 'H').stride;
    left_stride_ = axis_named(layout, 'W').stride;
    axis_named(layout, 'H').extent = augment.crop->height;
    axis_named(layout, 'W').extent = augment.crop->width;
  }
  type_ = layout.type();
  planar_bytes_ = (element_count(type_.shape) * size_of(layout.stored) / cache_line + 1) * cache_line;
  for (std::uint64_t bits = 0; bits < (augmented_ ? 16 : 1); ++bits) {
    const int orientation = orientation_of(augment, bits);
    std::vector<Pass>& passes = passes_[orientation];
    if (!passes.empty()) continue;
    passes = plan_passes(oriented(layout, orientation), kernels);
    for (const Pass& pass : passes) {
      scalar_ = scalar_ || pass.scalar();
      scratch_bytes_ =
          std::max(scratch_bytes_, pass.scratch_bytes() + (passes.size() > 1 ? planar_bytes_ : 0));
    }
  }
}

void FieldProgram::run_both(const std::vector<Pass>& passes, const Transfer& transfer) const {
  if (transfer.part > 0) return;
  std::byte* planar = transfer.scratch;
  passes[0].run({transfer.source, transfer.upcoming, planar, planar + planar_bytes_});
  passes[1].run({planar, nullptr, transfer.target, planar + planar_bytes_, transfer.seam});
}

}  // namespace fastshard
