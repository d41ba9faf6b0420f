#include "fastshard/recipe/regions.hpp"

#include "fastshard/dataset/positions.hpp"
#include "fastshard/recipe/amounts.hpp"
#include "fastshard/recipe/augmented_layout.hpp"
#include "fastshard/recipe/fragments.hpp"
#include "fastshard/recipe/log_padding.hpp"
#include "fastshard/recipe/space.hpp"
#include "fastshard/recipe/warp_fit.hpp"

namespace fastshard {
namespace {

Region::Axis axis_of(Shape indices) {
  std::ranges::sort(indices);
  indices.erase(std::unique(indices.begin(), indices.end()), indices.end());
  const Interval span{indices.front(), indices.back() - indices.front() + 1};
  if (span.extent == std::ssize(indices)) return {span, {}};
  for (std::int64_t& index : indices) index -= span.start;
  return {span, std::move(indices)};
}

Region::Axis united(const Region::Axis& first, const Region::Axis& second) {
  if (first.indices.empty() && second.indices.empty() && first.span.start <= second.span.end() &&
      second.span.start <= first.span.end()) {
    const std::int64_t start = std::min(first.span.start, second.span.start);
    return {{start, std::max(first.span.end(), second.span.end()) - start}, {}, first.moving};
  }
  Shape indices;
  for (const Region::Axis* axis : {&first, &second}) {
    for (std::int64_t i = 0; i < axis->count(); ++i)
      indices.push_back(axis->span.start + (axis->indices.empty() ? i : axis->indices[i]));
  }
  return axis_of(std::move(indices));
}

// A turn makes a vector's component out of its partner.
Shape with_partners(Shape channels, const std::vector<VectorChannels>& vectors) {
  for (const VectorChannels& vector : vectors) {
    if (std::ranges::count(channels, vector.y) + std::ranges::count(channels, vector.x) > 0)
      channels.insert(channels.end(), {vector.y, vector.x});
  }
  return channels;
}

Input input_of(const FieldLayout& field, const Augment& augment, bool resampled) {
  const bool turns = augment.rot90 || (resampled && !augment.rotate.empty());
  std::vector<const Axis*> stored(field.row_shape.size() + 1);
  for (const Axis& axis : field.axes) stored[axis.stored] = &axis;
  std::vector<Region::Axis> sides;
  std::vector<Motion> motions;
  for (const Axis* axis : stored) {
    if (axis == nullptr || (resampled && axis->grid >= 0)) {  // A single row, or one that is set below.
      sides.push_back({{0, 1}, {}});
    } else if (axis->moves()) {
      sides.push_back({{0, axis->extent}, {}, static_cast<int>(motions.size())});
      motions.push_back({axis->stored, axis->cut, axis->random_crop ? axis->role : -1, axis->start,
                         axis->random_crop.value_or(RandomCrop{axis->extent, 0}), axis->extent});
    } else if (axis->indices.empty()) {
      sides.push_back({{axis->start, axis->extent}, {}});
    } else {
      sides.push_back(axis_of(axis->name == 'C' && turns && field.is_augmented()
                                  ? with_partners(axis->indices, field.vectors)
                                  : axis->indices));
    }
  }
  std::optional<Geometry> geometry;
  auto moving = static_cast<int>(motions.size());
  if (resampled) {
    geometry.emplace(field, augment);
    for (int axis = 0; axis < 3; ++axis) {
      const int place = geometry->stored_axis(axis);
      if (place >= 0) sides[place] = {{0, geometry->largest(axis, *field.array)}, {}, moving++};
    }
  }
  if (moving > max_moving_axes)
    refuse(field.label, " is cut, cropped and resampled along ", moving, " axes, and the limit is ",
           max_moving_axes, '.');
  const Padding::Mode mode = moving == 0 ? Padding::Mode::constant : field.pad.mode;
  return {Region(*field.array, std::move(sides)),
          std::move(motions),
          mode,
          std::move(geometry),
          std::nullopt,
          field.drawn_steps,
          field.is_static};
}

bool are_placed_alike(const Input& first, const Input& second) {
  return first.region.array == second.region.array && first.motions == second.motions &&
         first.mode == second.mode && first.geometry == second.geometry &&
         first.only_if_warped == second.only_if_warped && first.drawn_steps == second.drawn_steps;
}

}  // namespace

std::int64_t Motion::source(std::int64_t index, const Draw& draw, std::int64_t stored_extent,
                            Padding::Mode mode) const {
  index = padded_index(in_picture(draw) + index, picture.extent, mode);
  return index < 0 ? -1 : padded_index(in_scene(draw) + index, stored_extent, mode);
}

bool Input::place_moving(const Draw& draw, Box& box) const {
  if (is_static) box.row = 0;
  if (drawn_steps) box.row += draw.step(*drawn_steps) - drawn_steps->low;
  bool overhangs = false;
  for (std::size_t i = 0; i < motions.size(); ++i) {
    const Motion& motion = motions[i];
    const std::int64_t stored_extent = box.segment->shape[motion.axis];
    const std::int64_t within = motion.in_picture(draw);
    const Interval span = box.moved[i] = {motion.in_scene(draw) + within, motion.extent};
    if (within >= 0 && within + span.extent <= motion.picture.extent && span.start >= 0 &&
        span.end() <= stored_extent)
      continue;
    overhangs = true;
    std::int64_t lowest = stored_extent - 1;
    std::int64_t highest = 0;
    for (std::int64_t index = 0; index < motion.extent; ++index) {
      const std::int64_t source = motion.source(index, draw, stored_extent, mode);
      if (source < 0) continue;
      lowest = std::min(lowest, source);
      highest = std::max(highest, source);
    }
    box.moved[i] = {lowest, std::max<std::int64_t>(highest - lowest + 1, 1)};
  }
  if (!geometry) return overhangs;
  const std::array<Interval, 3> needed = geometry->needed(draw, *box.segment);
  for (int axis = 0; axis < 3; ++axis) {
    const int stored = geometry->stored_axis(axis);
    if (stored < 0) continue;
    if (needed[axis].extent > region.axes[stored].span.extent)
      throw std::logic_error("A warp reaches further than was planned.");
    box.moved[region.axes[stored].moving] = needed[axis];
  }
  return false;
}

Regions::Regions(const Dataset& dataset, const Augment& augment)
    : scenes_(dataset.scenes()),
      rule_{augment,
            {},
            dataset.cutter(),
            augment.any() || dataset.cutter() != nullptr || !dataset.step_ranges().empty(),
            dataset.options().fixed},
      types_(dataset.types()) {
  std::vector<Dataset::Output> outputs = dataset.outputs();
  std::vector<FieldLayout*> layouts;
  for (Dataset::Output& output : outputs) {
    if (output.blended && augment.warps()) output.layout = output.blended;
    if (output.layout) layouts.push_back(&*output.layout);
    rule_.random = rule_.random || output.info == Info::seed;
  }
  rule_.slack = apply_augment(augment, layouts);
  Space::share(scenes_, augment, layouts);
  for (const FieldLayout* layout : layouts) check_log_padding(*layout, augment, dataset.cutter());
  fit_ = WarpFit::find(scenes_, rule_, layouts);
  for (std::size_t number = 0; number < outputs.size(); ++number) {
    const std::optional<FieldLayout>& layout = outputs[number].layout;
    if (!layout) continue;
    types_[number] = layout->type();
    std::int64_t offset = 0;
    for (const FieldLayout& fragment : fragments_of(*layout, augment))
      add_field(number, fragment, std::exchange(offset, offset + fragment.type().bytes()));
  }
  // Their boxes are not at the sample's own row, and other samples need them too.
  for (std::vector<Input>* list : {&inputs_, &stack_inputs_}) {
    for (Input& each : *list) each.region.moves = each.region.moves || each.is_static || each.drawn_steps;
  }
}

void Regions::add_field(std::size_t output, const FieldLayout& layout, std::int64_t offset) {
  FieldInput& field = fields_.emplace_back(FieldInput{output, 0, layout, std::nullopt, offset});
  const FieldLayout read = layout.positions_after ? tokens_of(layout) : layout;
  const bool either = !read.resized && read.is_augmented() && rule_.augment.warps();
  field.input = add_input(read, read.resized, either ? std::optional(false) : std::nullopt);
  if (either) field.warped_input = add_input(read, true, true);
}

void Regions::note_amounts(Draw& draw, const Pick& pick, std::uint64_t epoch_key) const {
  draw.warped = draw_warp(rule_.augment, draw) != Warp{};
  draw.jittered = rule_.augment.jitter && draw_jitter(*rule_.augment.jitter, draw).any();
  if (draw.warped && fit_) draw = (*fit_)(draw, pick.sample, epoch_key);
}

// Fields share an input if that takes no more than they would apart.
std::size_t Regions::add_input(const FieldLayout& field, bool resampled, std::optional<bool> only_if_warped) {
  Input own = input_of(field, rule_.augment, resampled);
  own.only_if_warped = only_if_warped;
  if (field.stack != nullptr) return add_stack_input(field, std::move(own));
  for (auto [at, end] = shareable_.equal_range(field.array); at != end; ++at) {
    Input& input = inputs_[at->second];
    if (!are_placed_alike(input, own)) continue;
    std::vector<Region::Axis> axes(own.region.axes.size());
    std::ranges::transform(input.region.axes, own.region.axes, axes.begin(), united);
    Region both(*field.array, std::move(axes));
    if (both.bytes > input.region.bytes + own.region.bytes) continue;
    input.region = std::move(both);
    return at->second;
  }
  shareable_.emplace(field.array, inputs_.size());
  inputs_.push_back(std::move(own));
  return inputs_.size() - 1;
}

std::size_t Regions::add_stack_input(const FieldLayout& field, Input own) {
  const Region::Axis& side = own.region.axes[field.stack->channel_axis()];
  const auto channel = [&](std::int64_t i) {
    return side.span.start + (side.indices.empty() ? i : side.indices[i]);
  };
  for (std::int64_t i = 0; i < side.count();) {
    const Stack::Member& member = field.stack->member_of(channel(i));
    Shape channels;
    for (; i < side.count() && channel(i) < member.first + member.count; ++i) channels.push_back(channel(i));
    own.members.push_back({inputs_.size(), member.channel_axis});
    Input& added = inputs_.emplace_back(
        input_of(member_layout(field, member, channels), rule_.augment, own.geometry.has_value()));
    added.only_if_warped = own.only_if_warped;
    added.is_member = true;
  }
  stack_inputs_.push_back(std::move(own));
  return stack_inputs_.size() - 1;
}

}  // namespace fastshard
