#include "fastshard/recipe/regions.hpp"

#include "fastshard/recipe/cover.hpp"
#include "fastshard/recipe/fragments.hpp"
#include "fastshard/store/spanning_store.hpp"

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

Input undivided_input(const FieldLayout& field, const Augment& augment, bool resampled) {
  const bool turns = augment.rot90 || (resampled && !augment.rotate.empty());
  std::vector<const Axis*> stored(field.row_shape.size() + 1);
  for (const Axis& axis : field.axes) stored[axis.stored] = &axis;
  std::vector<Region::Axis> sides;
  std::vector<Axis> motions;
  for (const Axis* axis : stored) {
    if (axis == nullptr || (resampled && axis->grid >= 0)) {  // A single row, or one that is set below.
      sides.push_back({{0, 1}, {}});
    } else if (axis->moves()) {
      const std::int64_t extent = axis->spanned().extent;
      sides.push_back({{0, extent}, {}, static_cast<int>(motions.size())});
      // Only what places it, so that more fields share it.
      motions.push_back({.stored = axis->stored,
                         .extent = extent,
                         .cut = axis->cut,
                         .start = axis->start,
                         .dropped = axis->dropped && axis->varying,
                         .role = axis->random_crop ? axis->role : -1,
                         .random_crop = axis->random_crop,
                         .varying = axis->varying,
                         .slides = axis->slides,
                         .drawn = axis->drawn,
                         .on_grid = {.ratio = axis->on_grid.ratio}});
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
      if (place >= 0) sides[place] = {{0, geometry->largest(axis, *field.array, augment)}, {}, moving++};
    }
  }
  if (moving > max_moving_axes)
    refuse(field.label, " varies or is cut, cropped and resampled along ", moving, " axes, and the limit is ",
           max_moving_axes, '.');
  const Padding::Mode mode = moving == 0 ? Padding::Mode::constant : field.pad.mode;
  return {Region(*field.array, std::move(sides)),
          std::move(motions),
          mode,
          std::move(geometry),
          field.drawn_steps,
          field.is_static};
}

bool are_placed_alike(const Input& first, const Input& second) {
  return first.region.array == second.region.array && first.motions == second.motions &&
         first.mode == second.mode && first.geometry == second.geometry &&
         first.for_unwarped == second.for_unwarped && first.for_warped == second.for_warped &&
         first.drawn_steps == second.drawn_steps && first.view == second.view;
}

// A warp reads around its patch.
std::vector<Input::Reach> reach_of(const FieldLayout& field, const Region& region, bool warps) {
  std::vector<Input::Reach> reach(region.axes.size(), {1, 1});
  for (const Axis& axis : field.axes) {
    const std::int64_t own = region.axes[axis.stored].span.extent;
    const std::int64_t whole = axis.stored > 0 ? field.row_shape[axis.stored - 1] : Box::endless;
    const std::int64_t most = axis.cut < 0 ? whole : (warps ? whole + own : std::max(whole, own));
    reach[axis.stored] = {most, most};
    if (axis.varying)
      reach[axis.stored] = {axis.varying->most, std::max<std::int64_t>(axis.varying->typical, 1)};
    if (axis.on_grid.is_resampled) reach[axis.stored] = {own, own};
  }
  return reach;
}

// Pictures' largest extents size the batches that hold them as they are, and give a rotation its proportions.
void measure_where_needed(const Augment& augment, bool single_samples, std::span<Output> outputs) {
  for (Output& output : outputs) {
    if (!output.layout) continue;
    const Augment& own = augment.each()[output.layout->view % augment.each().size()];
    const bool has_one_size = output.layout->resized || (output.layout->augment && own.resizes());
    if (!own.rotate.empty() || !(has_one_size || single_samples)) measure_pictures(*output.layout);
  }
}

}  // namespace

Region Input::typical() const {
  std::vector<Region::Axis> axes = region.axes;
  for (const Axis& axis : motions) {
    if (axis.varying)
      axes[axis.stored].span.extent = std::max<std::int64_t>(axis.sized(axis.varying->usual()).extent, 1);
  }
  for (std::size_t axis = 0; (!parts.empty() || region.array->pictures) && axis < axes.size(); ++axis) {
    if (axes[axis].moving >= 0)
      axes[axis].span.extent = std::min(axes[axis].span.extent, reach[axis].typical);
  }
  Region found(*region.array, std::move(axes));
  found.moves = region.moves;
  return found;
}

bool Input::place_in_sequence(const Draw& draw, Box& box) const {
  const Interval rows =
      boundaries != nullptr ? boundaries->rows(draw.start.sequence) : Interval{draw.start.sequence, 1};
  const std::int64_t step = boundaries != nullptr && !slides ? std::max<std::int64_t>(draw.start.step, 0) : 0;
  const RowPlace found =
      RowPlace::of(*region.array, std::min(rows.start + step, region.array->rows.total() - 1));
  box.region = &region;
  box.segment = found.segment;
  box.row = found.row;
  box.rows = rows.extent;
  const bool overhangs = place_moving(draw, box);
  if (region.runs) find_first_segment(box);
  return overhangs;
}

bool Input::place_moving(const Draw& draw, Box& box) const {
  if (is_static) box.row = 0;
  if (drawn_steps && !slides) box.row += draw.step(*drawn_steps) - drawn_steps->low;
  bool overhangs = false;
  for (std::size_t i = 0; i < motions.size(); ++i) {
    const AxisMap map(motions[i], draw, &box);
    const std::int64_t scene = box.whole(map.stored);
    box.moved[i] = {map.unpadded(0), map.extent};
    if (!map.overhangs(scene)) continue;
    overhangs = true;
    std::int64_t lowest = scene - 1;
    std::int64_t highest = 0;
    for (std::int64_t entry = 0; entry < map.extent; ++entry) {
      const std::int64_t source = map.at(entry, scene, mode);
      if (source < 0) continue;
      lowest = std::min(lowest, source);
      highest = std::max(highest, source);
    }
    box.moved[i] = {lowest, std::max<std::int64_t>(highest - lowest + 1, 1)};
  }
  if (!geometry) return overhangs;
  const std::array<Interval, 3> needed = geometry->needed(draw, box);
  for (int axis = 0; axis < 3; ++axis) {
    const int stored = geometry->stored_axis(axis);
    if (stored < 0) continue;
    if (needed[axis].extent > region.axes[stored].span.extent)
      throw std::logic_error("A warp reaches further than was planned.");
    box.moved[region.axes[stored].moving] = needed[axis];
  }
  return false;
}

Regions::Regions(const Dataset& dataset, const Augment& augment, bool single_samples)
    : scenes_(dataset.scenes()), augment_(augment), outputs_(dataset.outputs()) {
  measure_where_needed(augment, single_samples, outputs_);
  views_ = view_rules(dataset, augment, outputs_);
  shapes_ = shapes_of(scenes_, outputs_);
  for (std::size_t number = 0; number < outputs_.size(); ++number) {
    types_.push_back(shapes_[number].type());
    const std::optional<FieldLayout>& layout = outputs_[number].layout;
    if (!layout) continue;
    std::int64_t offset = 0;
    for (const FieldLayout& fragment : fragments_of(*layout, views_[layout->view].rule.augment))
      add_fragment({number, std::exchange(offset, offset + fragment.type().bytes())}, fragment);
  }
  follows_scene_ = views_[0].crop.any() || scenes_.slides();
  for (std::vector<Input>* list : {&inputs_, &stacks_}) {
    for (Input& each : *list) {
      finish(each);
      follows_scene_ = follows_scene_ || each.by_sequence;
    }
  }
  add_covers(inputs_);
  is_simple_ = views_.size() == 1 && std::ranges::none_of(inputs_, &Input::is_covered);
  views_[0].rule.random = augment.any() || dataset.cutter() != nullptr || !dataset.step_ranges().empty() ||
                          follows_scene_ || std::ranges::any_of(outputs_, [](const Output& output) {
                            return output.info == Info::seed || (output.layout && output.layout->varies());
                          });
  for (Recipe& recipe : recipes_) recipe.region = &input_of(recipe).region;
}

Draw Regions::draw(const Draw& first, int view) const {
  if (view == 0) return first;
  Draw draw = views_[view].rule(first, view);
  views_[view].fit_to_scene(scenes_, draw);
  return draw;
}

std::vector<Regions::Read> Regions::reads(const Draw& first) const {
  std::vector<Draw> draws(views_.size());
  for (int view = 0; view < views(); ++view) draws[view] = draw(first, view);
  std::vector<Read> all(inputs_.size());
  std::vector<const Box*> boxes(inputs_.size());
  for (std::size_t number = 0; number < inputs_.size(); ++number) {
    const Input& input = inputs_[number];
    Read& read = all[number];
    read.input = number;
    if (input.serves(draws[input.view])) {
      read.overhangs = input.place(draws[input.view], first_row(first), read.box);
      if (!input.is_empty(read.box)) boxes[number] = &read.box;
    } else if (place_cover(input, boxes, read.box)) {
      boxes[number] = &read.box;
      for (const std::size_t part : input.parts) boxes[part] = nullptr;
    }
  }
  std::erase_if(all, [&](const Read& read) { return boxes[read.input] == nullptr; });
  return all;
}

Input Regions::input_for(const FieldLayout& field, bool resampled) const {
  const Augment& augment = views_[field.view].rule.augment;
  Input input = undivided_input(field, augment, resampled);
  input.view = field.view;
  input.reach = reach_of(field, input.region, resampled && augment.warps());
  input.slides = std::ranges::any_of(input.motions, &Axis::slides);
  input.may_be_empty = std::ranges::any_of(input.motions, [](const Axis& axis) {
    return axis.varying && axis.sized(axis.varying->smallest()).extent == 0;
  });
  return input;
}

// Once it is known which fields share it.
void Regions::finish(Input& input) const {
  Region& region = input.region;
  // Their boxes are not at the sample's own row, and other samples need them too.
  region.moves = region.moves || input.is_static || input.drawn_steps;
  region.varies = !region.moving_axes.empty() && scenes_.axes() == 0 &&
                  (scenes_.is_divided() || !region.array->uneven.empty());
  if (!scenes_.is_divided()) return;
  if (scenes_.spans_files(*region.array)) allow_spanning(region);
  input.boundaries = scenes_.boundaries_of(*region.array);
  input.by_sequence = scenes_.window() == 0 || scenes_.slides() || input.boundaries == nullptr || region.runs;
  region.moves = region.moves || input.by_sequence;
}

// For each kind of draw without a warp, its recipe's number. Kinds that the field does not tell apart share
// one.
std::array<std::size_t, Draw::kinds / 2> Regions::add_recipes(const Recipe& recipe, const FieldLayout& field,
                                                              bool resampled, const Jitter* jitter) {
  std::array<std::size_t, Draw::kinds / 2> numbers{};
  const int taken =
      Draw{.jittered = jitter != nullptr, .color_steps = field.black_and_white.has_value()}.kind();
  for (const Draw& draw :
       {Draw{}, Draw{.jittered = true}, Draw{.color_steps = 1}, Draw{.jittered = true, .color_steps = 1}}) {
    const int kind = draw.kind();
    numbers[kind] = (kind & taken) == kind ? recipes_.size() : numbers[kind & taken];
    if (numbers[kind] < recipes_.size()) continue;
    recipes_.push_back(
        with_steps(recipe, field, resampled, draw.jittered ? jitter : nullptr, draw.color_steps > 0));
  }
  return numbers;
}

// The one place that chooses recipes: a field that some draws warp, colour or jitter has others for those.
void Regions::add_fragment(const Recipe& placed, const FieldLayout& field) {
  const Augment& augment = views_[field.view].rule.augment;
  const bool warps_differ = !field.resized && field.is_augmented() && augment.warps();
  const Jitter* const jitter =
      field.jitter && augment.jitter && augment.jitters() ? &*augment.jitter : nullptr;
  std::array<std::size_t, Draw::kinds / 2> numbers{};  // For the kinds of draw without a warp, or with one.
  for (const bool warped : {false, true}) {
    if (!warped || warps_differ) {
      Recipe recipe = placed;
      const bool resampled = warped || field.resized;
      Input input = input_for(read_for(field), resampled);
      (warped ? input.for_unwarped : input.for_warped) = !warps_differ;
      recipe.may_overhang = !resampled && std::ranges::any_of(input.motions, [](const Axis& axis) {
        return axis.cut >= 0 || axis.pad() > 0 || axis.slides;
      });
      for (std::uint64_t bits = 0; field.is_augmented() && bits < 1U << orientation_bits; ++bits)
        recipe.orientations |= 1 << orientation_of(augment, bits);
      if (field.stack != nullptr) add_members(field, input, recipe);
      if (field.stack == nullptr) recipe.input = add_input(input);
      numbers = add_recipes(recipe, field, resampled, jitter);
    }
    for (std::size_t kind = 0; kind < numbers.size(); ++kind)
      chosen_[Draw{.warped = warped}.kind() + kind].push_back(numbers[kind]);
  }
  fragments_.push_back(field);
}

// Fields share an input if that takes no more than they would apart.
std::size_t Regions::add_input(Input own) {
  const Array& array = *own.region.array;
  for (auto [at, end] = shareable_.equal_range(&array); at != end; ++at) {
    Input& input = inputs_[at->second];
    if (!are_placed_alike(input, own)) continue;
    std::vector<Region::Axis> axes(own.region.axes.size());
    std::ranges::transform(input.region.axes, own.region.axes, axes.begin(), united);
    Region both(array, std::move(axes));
    if (both.bytes > input.region.bytes + own.region.bytes) continue;
    input.region = std::move(both);
    return at->second;
  }
  shareable_.emplace(&array, inputs_.size());
  inputs_.push_back(std::move(own));
  return inputs_.size() - 1;
}

void Regions::add_members(const FieldLayout& field, const Input& stack, Recipe& recipe) {
  recipe.input = stacks_.size();
  recipe.stack_axis = field.stack->channel_axis();
  const Region::Axis& side = stack.region.axes[recipe.stack_axis];
  const auto channel = [&](std::int64_t i) {
    return side.span.start + (side.indices.empty() ? i : side.indices[i]);
  };
  for (std::int64_t i = 0; i < side.count();) {
    const Stack::Member& member = field.stack->member_of(channel(i));
    Shape channels;
    for (; i < side.count() && channel(i) < member.first + member.count; ++i) channels.push_back(channel(i));
    recipe.members.push_back(
        {inputs_.size(), member.channel_axis, member_values(field, member.array->dtype)});
    Input& added =
        inputs_.emplace_back(input_for(member_layout(field, member, channels), stack.geometry.has_value()));
    added.for_unwarped = stack.for_unwarped;
    added.for_warped = stack.for_warped;
    added.is_member = true;
  }
  stacks_.push_back(stack);
}

}  // namespace fastshard
