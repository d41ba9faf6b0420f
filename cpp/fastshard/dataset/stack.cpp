#include "fastshard/dataset/stack.hpp"

namespace fastshard {
namespace {

// NumPy's result_type, with bfloat16 as another half-precision type.
DType common_type(DType first, DType second) {
  using enum DType;
  if (first > second) std::swap(first, second);
  if (first == second || first == boolean) return second;
  if (is_integral(second)) {
    if (is_signed_integer(first) == is_signed_integer(second)) return second;
    constexpr DType holding_unsigned[] = {int16, int32, int64, float64};
    return std::max(first, holding_unsigned[static_cast<int>(second) - static_cast<int>(uint8)]);
  }
  if (!is_integral(first)) return std::max(second, float32);
  if (size_of(first) == 1) return second;
  return std::max(second, size_of(first) == 2 ? float32 : float64);
}

RowAxes without_channels(RowAxes axes) {
  if (const std::size_t at = axes.letters.find('C'); at != std::string::npos) {
    axes.letters.erase(at, 1);
    axes.extents.erase(axes.extents.begin() + at);
    axes.cut.erase(axes.cut.begin() + at);
    axes.varying.erase(axes.varying.begin() + at);
    axes.on_grid.erase(axes.on_grid.begin() + at);
  }
  return axes;
}

bool lie_differently(std::span<const Array* const> arrays, const Scenes& scenes) {
  if (scenes.grid() == nullptr) return false;
  const std::vector<OnGrid> first = without_channels(scenes.axes_of(*arrays[0])).on_grid;
  const auto are_alike = [](const OnGrid& one, const OnGrid& other) {
    return !one.placing || !other.placing || one.placing->lies_like(*other.placing);
  };
  return !std::ranges::all_of(arrays, [&](const Array* array) {
    return std::ranges::equal(without_channels(scenes.axes_of(*array)).on_grid, first, are_alike);
  });
}

void check_member(const Array& array, const RowAxes& ours, const Array& first, const RowAxes& theirs,
                  const std::string& label) {
  if (const std::size_t at = ours.letters.find('C'); at != std::string::npos && ours.cut[at] >= 0)
    refuse(label, " stacks along C, which patches cut. Use one of the two.");
  if (const std::size_t at = ours.letters.find('C'); at != std::string::npos && ours.varying[at])
    refuse(label, " stacks along C, and ", array.uneven, ". Name the axes with layout.");
  if (without_channels(ours).varying != without_channels(theirs).varying ||
      without_channels(ours).letters != without_channels(theirs).letters ||
      without_channels(ours).extents != without_channels(theirs).extents) {
    refuse(label, " cannot stack '", array.name, "', with rows of shape ", array.row_shape, " and the axes '",
           ours.letters, "', on '", first.name, "', with ", first.row_shape, " and '", theirs.letters,
           "'. They may differ only along C. Name the axes with layout; an array without a sample axis needs "
           "a field of its own with static=True.");
  }
  if (is_complex(array.dtype) != is_complex(first.dtype)) {
    refuse(label, " cannot stack '", array.name, "' of ", name_of(array.dtype), " on '", first.name, "' of ",
           name_of(first.dtype), ". Give complex and real numbers a field each.");
  }
}

}  // namespace

Stack::Stack(std::span<const Array* const> arrays, const Scenes& scenes, const std::string& label)
    : is_mixed_(lie_differently(arrays, scenes)) {
  const RowAxes first = scenes.axes_of(*arrays[0], !is_mixed_);
  axes_ = without_channels(first);
  array_.dtype = arrays[0]->dtype;
  std::int64_t channels = 0;
  for (const Array* array : arrays) {
    const RowAxes own = scenes.axes_of(*array, !is_mixed_);
    check_member(*array, own, *arrays[0], first, label);
    const std::size_t at = own.letters.find('C');
    const int axis = at == std::string::npos ? -1 : static_cast<int>(at) + 1;
    members_.push_back({array, own.extents, axis, channels, axis < 0 ? 1 : own.extents[at], own.on_grid});
    channels += members_.back().count;
    if (axis >= 0 && std::exchange(adds_axis_, false)) channel_axis_ = axis;
    axes_.certain = axes_.certain || own.certain;
    array_.dtype = common_type(array_.dtype, array->dtype);
  }
  axes_.letters.insert(channel_axis_ - 1, 1, 'C');
  axes_.extents.insert(axes_.extents.begin() + channel_axis_ - 1, channels);
  axes_.cut.insert(axes_.cut.begin() + channel_axis_ - 1, -1);
  axes_.varying.emplace(axes_.varying.begin() + channel_axis_ - 1);
  axes_.on_grid.emplace(axes_.on_grid.begin() + channel_axis_ - 1);
  axes_.stack = this;
  describe_array();
}

// The members agree scene by scene, so the first one's segments serve.
void Stack::describe_array() {
  const Member& first = members_[0];
  if (const auto& pictures = first.array->pictures) {
    const DType type = array_.dtype;
    array_ =
        PictureRows::array_of(pictures->with(pictures->options(), axes_.extents[0]), first.array->name, true);
    array_.dtype = type;
    return;
  }
  array_.name = first.array->name;
  array_.rows = first.array->rows;
  array_.uneven = first.array->uneven;
  for (const Segment& stored : first.array->segments) {
    Segment& segment = array_.segments.emplace_back();
    segment.shape = stored.shape;
    if (first.channel_axis >= 0) segment.shape.erase(segment.shape.begin() + first.channel_axis);
    segment.shape.insert(segment.shape.begin() + channel_axis_, axes_.extents[channel_axis_ - 1]);
  }
  array_.row_shape.assign(array_.segments[0].shape.begin() + 1, array_.segments[0].shape.end());
}

const Stack::Member& Stack::member_of(std::int64_t channel) const {
  return std::ranges::upper_bound(members_, channel, {}, &Member::first)[-1];
}

int Stack::axis_in(const Member& member, int axis) const {
  if (axis > channel_axis_) --axis;
  return member.channel_axis >= 0 && axis >= member.channel_axis ? axis + 1 : axis;
}

std::vector<VectorChannels> Stack::by_channel(const std::vector<VectorChannels>& vectors,
                                              const std::string& label) const {
  const auto named = [&](const std::string& name) -> const Member& {
    const auto has_name = [&](const Member& member) { return member.array->name == name; };
    if (const auto times = std::ranges::count_if(members_, has_name); times != 1) {
      refuse(label, ": vectors name the array '", name, "', which the field stacks ", times,
             " times. List it once among the field's arrays.");
    }
    return *std::ranges::find_if(members_, has_name);
  };
  std::vector<VectorChannels> pairs;
  for (const VectorChannels& vector : vectors) {
    if (!vector.names_arrays()) {
      pairs.push_back(vector);
      continue;
    }
    const Member& y = named(vector.y_array);
    const Member& x = named(vector.x_array);
    if (y.count != x.count) {
      refuse(label, ": vectors pair '", vector.y_array, "' of ", y.count, " channels with '", vector.x_array,
             "' of ", x.count, ". Pair their channels by number.");
    }
    for (std::int64_t i = 0; i < y.count; ++i)
      pairs.push_back({.y = y.first + i,
                       .x = x.first + i,
                       .y_up = vector.y_up,
                       .pixels = vector.pixels,
                       .kind = vector.kind});
  }
  return pairs;
}

}  // namespace fastshard
