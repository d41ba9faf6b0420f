#include "fastshard/recipe/cover.hpp"

namespace fastshard {
namespace {

// A cover may be this many times as large as its parts together. Small boxes that lie far apart have none.
constexpr std::int64_t max_cover_waste = 2;

// Whether a box costs so much to begin that one is always cheaper than two, whatever lies between them.
bool is_read_at_once(const Array& array) { return array.pictures != nullptr; }

bool is_moving(const Region::Axis& axis) { return axis.moving >= 0; }

// It keeps indices only if both have the same. Along a moving axis, it has room for both side by side.
Region::Axis hull(const Region::Axis& first, const Region::Axis& second) {
  if (is_moving(first) || is_moving(second)) return {{0, first.span.extent + second.span.extent}, {}, 0};
  if (first.span == second.span && first.indices == second.indices) return first;
  const std::int64_t start = std::min(first.span.start, second.span.start);
  return {{start, std::max(first.span.end(), second.span.end()) - start}, {}};
}

// Inputs that may share a cover.
struct CoverGroup {
  // False if it does not belong here.
  bool add(const std::vector<Input>& inputs, std::size_t number) {
    const Input& input = inputs[number];
    if (input.drawn_steps != inputs[parts[0]].drawn_steps) return false;
    std::vector<Region::Axis> both(axes.size());
    std::ranges::transform(axes, input.region.axes, both.begin(), hull);
    const auto fixed_entries = [&](const std::vector<Region::Axis>& of) {
      std::int64_t count = 1;
      for (std::size_t axis = 0; axis < of.size(); ++axis)
        count *= is_moving(both[axis]) ? 1 : of[axis].count();
      return count;
    };
    const bool wastes = fixed_entries(both) > fixed_entries(axes) + fixed_entries(input.region.axes);
    if (std::ranges::count_if(both, is_moving) > max_moving_axes ||
        (wastes && !is_read_at_once(*input.region.array)))
      return false;
    axes = std::move(both);
    parts.push_back(number);
    return true;
  }

  std::vector<std::size_t> parts;
  std::vector<Region::Axis> axes;
};

// Halves the loosest of the moving axes, down to `least`, until the cover is no larger than it would be used.
void shrink_to(double bytes, const Array& array, const Shape& least, std::vector<Region::Axis>& axes) {
  while (true) {
    auto held = static_cast<double>(size_of(array.dtype));
    std::pair<double, std::size_t> loosest{1, 0};
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      const auto count = static_cast<double>(axes[axis].count());
      held *= count;
      if (is_moving(axes[axis]))
        loosest = std::max(loosest, {count / static_cast<double>(least[axis]), axis});
    }
    if (held <= bytes || loosest.first == 1) return;
    std::int64_t& extent = axes[loosest.second].span.extent;
    extent = std::max((extent + 1) / 2, least[loosest.second]);
  }
}

Input cover_of(const std::vector<Input>& inputs, CoverGroup group) {
  const Input& first = inputs[group.parts[0]];
  const Array& array = *first.region.array;
  std::vector<Region::Axis>& axes = group.axes;
  std::vector<Input::Reach> reach(axes.size());
  Shape least(axes.size(), 1);
  Shape typical(axes.size());
  double bytes = 0;
  for (const std::size_t part : group.parts) {
    const Input& input = inputs[part];
    const Region usual = input.typical();
    bytes += static_cast<double>(input.region.bytes);
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      least[axis] = std::max(least[axis], input.region.axes[axis].span.extent);
      typical[axis] += usual.axes[axis].span.extent;
      reach[axis] = {std::max(reach[axis].most, input.reach[axis].most),
                     std::max(reach[axis].typical, input.reach[axis].typical)};
    }
  }
  const bool at_once = is_read_at_once(array);
  int moving = 0;
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    if (!is_moving(axes[axis])) continue;
    axes[axis].moving = moving++;
    std::int64_t& extent = axes[axis].span.extent;
    extent = std::max(at_once ? reach[axis].most : std::min(extent, reach[axis].most), least[axis]);
    if (!at_once) reach[axis].typical = std::min(reach[axis].typical, typical[axis]);
  }
  if (!at_once) shrink_to(max_cover_waste * bytes, array, least, axes);
  Input cover{.region = Region(array, std::move(axes)),
              .motions = {},
              .mode = first.mode,
              .geometry = {},
              .drawn_steps = first.drawn_steps,
              .is_static = first.is_static,
              .for_unwarped = false,
              .for_warped = false,
              .reach = std::move(reach),
              .parts = std::move(group.parts)};
  cover.region.moves = cover.region.moves || first.region.moves;
  cover.region.varies = moving > 0;
  return cover;
}

}  // namespace

void add_covers(std::vector<Input>& inputs) {
  const bool has_views = std::ranges::any_of(inputs, [](const Input& input) { return input.view > 0; });
  std::vector<CoverGroup> groups;
  std::multimap<const Array*, std::size_t> by_array;
  for (std::size_t number = 0; number < inputs.size(); ++number) {
    const Region& region = inputs[number].region;
    // A box that runs on through several files is no one piece of a segment.
    if (region.runs || !(has_views || is_read_at_once(*region.array))) continue;
    auto [at, end] = by_array.equal_range(region.array);
    while (at != end && !groups[at->second].add(inputs, number)) ++at;
    if (at != end) continue;
    by_array.emplace(region.array, groups.size());
    groups.push_back({{number}, region.axes});
  }
  for (CoverGroup& group : groups) {
    const Input& first = inputs[group.parts[0]];
    const auto is_other = [&](std::size_t part) {
      return is_read_at_once(*first.region.array) ? part != group.parts[0] : inputs[part].view != first.view;
    };
    if (std::ranges::none_of(group.parts, is_other)) continue;
    for (const std::size_t part : group.parts) inputs[part].is_covered = true;
    inputs.push_back(cover_of(inputs, std::move(group)));
  }
}

bool place_cover(const Input& cover, std::span<const Box* const> boxes, Box& box) {
  const Region& region = cover.region;
  int count = 0;
  std::int64_t bytes = 0;
  for (const std::size_t number : cover.parts) {
    const Box* const part = boxes[number];
    if (part == nullptr) continue;
    if (count == 0) box = {&region, part->segment, part->row, {}, part->rows};
    if (part->segment != box.segment || part->row != box.row) return false;
    for (const int axis : region.moving_axes) {
      Interval own = part->span(axis);
      own.start -= axis == 0 ? box.row : 0;
      Interval& all = box.moved[region.axes[axis].moving];
      const std::int64_t start = std::min(all.start, own.start);
      all = count == 0 ? own : Interval{start, std::max(all.end(), own.end()) - start};
    }
    bytes += part->bytes();
    ++count;
  }
  const auto fits = [&](int axis) { return box.count(axis) <= region.axes[axis].span.extent; };
  return count > 1 && std::ranges::all_of(region.moving_axes, fits) &&
         (box.bytes() <= max_cover_waste * bytes || is_read_at_once(*region.array));
}

BoxView view_within(const BoxView& view, const Box& cover, const Box& part) {
  BoxView own = view;
  own.packed &= cover.region->indexed;
  for (int axis = 0; axis < std::ssize(cover.region->axes); ++axis)
    own.data += (part.span(axis).start - cover.span(axis).start) * view.strides[axis];
  return own;
}

}  // namespace fastshard
