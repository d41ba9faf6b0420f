#include "fastshard/recipe/fragments.hpp"

#include "fastshard/recipe/values.hpp"

namespace fastshard {
namespace {

// Shorter ones cost more in calls than the copy that they spare.
constexpr std::int64_t min_channel_bytes = 512;
constexpr std::int64_t max_fragments = 2048;

// Adjacent channels of the output.
struct ChannelRun {
  const Stack::Member* member;  // Null if they are copied together.
  std::int64_t first;
  std::int64_t count;
};

std::vector<ChannelRun> runs_of(const FieldLayout& field, const Augment& augment) {
  const bool turns = field.resized ||
                     (field.is_augmented() &&
                      (augment.hflip || augment.vflip || augment.dflip || augment.rot90 || augment.warps()));
  const Axis& channels = *field.find('C');
  std::vector<ChannelRun> runs;
  for (std::int64_t i = 0; i < channels.extent; ++i) {
    const std::int64_t channel = channels.stored_index(i);
    const auto holds_it = [&](const VectorChannels& pair) { return channel == pair.y || channel == pair.x; };
    const Stack::Member* member = &field.stack->member_of(channel);
    if ((turns && std::ranges::any_of(field.vectors, holds_it)) ||
        !converts_alike(field, member->array->dtype))
      member = nullptr;
    if (runs.empty() || runs.back().member != member || (member != nullptr && member->channel_axis < 0))
      runs.push_back({member, i, 0});
    ++runs.back().count;
  }
  return runs;
}

void narrow(Axis& axis, std::int64_t first, std::int64_t count) {
  Shape indices(count);
  for (std::int64_t i = 0; i < count; ++i) indices[i] = axis.stored_index(first + i);
  axis.indices = std::move(indices);
  axis.extent = count;
}

FieldLayout fragment_of(FieldLayout field, const ChannelRun& run) {
  narrow(*field.find('C'), run.first, run.count);
  if (field.scaling.size() > 1) {
    const auto first = field.scaling.begin() + run.first;
    field.scaling = std::vector(first, first + run.count);
  }
  if (run.member == nullptr) return field;
  return member_layout(field, *run.member, field.find('C')->indices);
}

// The whole field, which copies its members together before anything else.
std::vector<FieldLayout> undivided(const FieldLayout& field, std::string_view reason) {
  if (field.stack != nullptr && field.stack->is_mixed())
    refuse(field.label,
           " stacks arrays that lie differently on the grid, so each is resampled by itself, which ", reason,
           " rules out. Stack only those that lie alike.");
  return {field};
}

}  // namespace

std::vector<FieldLayout> fragments_of(const FieldLayout& field, const Augment& augment) {
  if (field.stack == nullptr || (field.jitter && augment.jitters()) || field.black_and_white)
    return undivided(field, "jitter or colour");
  if (field.type().varying != 0 || std::ranges::any_of(field.axes, &Axis::slides))
    return undivided(field, "a size that differs from sample to sample");
  if (field.figures) return undivided(field, "a mean or std for each file");
  const auto channels = std::ranges::find(field.axes, 'C', &Axis::name);
  const auto window = std::ranges::find(field.axes.begin(), channels, 0, &Axis::stored);
  const std::int64_t steps = window != channels ? window->extent : 1;
  std::int64_t channel_bytes = size_of(field.output);
  for (const Axis& inner : std::span(channels + 1, field.axes.end())) channel_bytes *= inner.extent;
  const std::vector<ChannelRun> runs = runs_of(field, augment);
  const bool is_mixed = field.stack->is_mixed();
  if (is_mixed && std::ranges::count(runs, nullptr, &ChannelRun::member) > 0)
    return undivided(field, "vectors, or a mix of types,");
  if (runs.size() == 1) return {fragment_of(field, runs[0])};
  const bool in_planes = steps * channels->extent * channel_bytes == field.type().bytes();
  if (!in_planes) return undivided(field, "a layout that does not start with C");
  if (!is_mixed && (channel_bytes < min_channel_bytes || steps * std::ssize(runs) > max_fragments))
    return {field};

  std::vector<FieldLayout> fragments;
  for (std::int64_t step = 0; step < steps; ++step) {
    FieldLayout frame = field;
    if (steps > 1) narrow(frame.axes[window - field.axes.begin()], step, 1);
    for (const ChannelRun& run : runs) fragments.push_back(fragment_of(frame, run));
  }
  return fragments;
}

FieldLayout member_layout(FieldLayout field, const Stack::Member& member, const Shape& channels) {
  const Stack& stack = *std::exchange(field.stack, nullptr);
  field.array = member.array;
  field.row_shape = member.row_shape;
  field.vectors.clear();
  if (field.stored != member.array->dtype) {
    field.stored = member.array->dtype;
    for (Scaling& each : field.scaling) each.fill = is_floating(field.stored) ? each.fill : std::nullopt;
  }
  for (Axis& axis : field.axes) {
    axis.stored = axis.name == 'C' ? member.channel_axis : stack.axis_in(member, axis.stored);
    if (axis.stored > 0) axis.on_grid = member.on_grid[axis.stored - 1];
    if (axis.varying && axis.varying->square)
      axis.varying->square->stored = stack.axis_in(member, axis.varying->square->stored);
  }
  Axis& own = *field.find('C');
  own.indices = channels;
  for (std::int64_t& channel : own.indices) channel -= member.first;
  own.extent = std::ssize(channels);
  std::erase_if(field.axes, [](const Axis& axis) { return axis.stored < 0; });
  return field;
}

}  // namespace fastshard
