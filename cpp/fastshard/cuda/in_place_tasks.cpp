#include "fastshard/cuda/in_place_tasks.hpp"

#include <cmath>

#include "fastshard/base/portable_math.hpp"
#include "fastshard/cuda/moves.hpp"
#include "fastshard/cuda/resampling_task.hpp"

namespace fastshard::cuda {
namespace {

constexpr std::int64_t float_bytes = sizeof(float);
constexpr std::int64_t pixels_in_part = 64;
constexpr std::int64_t max_grey_parts = 1024;

std::vector<float> blur_weights(double sigma) {
  const auto radius = static_cast<std::int64_t>(3 * sigma + 0.25);
  if (radius == 0) return {};
  const auto weight = [&](std::int64_t tap) { return portable_exp(-tap * tap / (2 * sigma * sigma)); };
  double total = 0;
  for (std::int64_t tap = -radius; tap <= radius; ++tap) total += weight(tap);
  std::vector<float> weights;
  for (std::int64_t tap = -radius; tap <= radius; ++tap)
    weights.push_back(static_cast<float>(weight(tap) / total));
  return weights;
}

class JitterTasks {
 public:
  JitterTasks(Draft& draft, const Recipe::Jittering& shape, const Draw& draw, std::size_t output,
              const Spot& values)
      : draft_(draft), shape_(shape), values_(values) {
    const auto amount = [](const std::optional<double>& given) {
      return static_cast<float>(given.value_or(0));
    };
    const auto [depth, height, width] = shape.size;
    const std::vector<float> weights = blur_weights(draw.jitter.blur.value_or(0));
    std::vector<std::uint64_t> keys(shape.channels);
    for (std::int64_t channel = 0; channel < shape.channels; ++channel)
      keys[channel] = draw.noise_key(output, channel);
    task_ = {narrowed(shape.channels),
             narrowed(shape.planes * depth * height * width),
             {narrowed(depth), narrowed(height), narrowed(width)},
             narrowed(std::ssize(weights) / 2),
             amount(draw.jitter.noise),
             amount(draw.jitter.brightness),
             amount(draw.jitter.contrast),
             amount(draw.jitter.gamma)};
    address_ = draft.write(task_, keys, weights);
    values.checked(0, bytes());
  }

  const Spot& values() const { return values_; }

  // An entry for each channel. `pitch` is that of `to`.
  void add(Stage stage, std::uint32_t items, std::uint32_t number, Address to, std::int64_t pitch) const {
    for (std::uint32_t channel = 0; channel < task_.channels; ++channel) {
      draft_.add(stage, {address_, values_.at + channel * float_bytes * task_.count, to + channel * pitch,
                         items, stage == Stage::add_noise ? channel : number});
    }
  }
  void change_values(Stage stage) const { add(stage, task_.count, 0, sums_, sums_pitch_); }

  void blur() {
    for (int axis = 2; axis >= 0 && task_.radius > 0; --axis) {
      if (axis < 2 && shape_.size[axis] == 1) continue;
      add(Stage::blur_x + (2 - axis), task_.count, axis, spare().at, float_bytes * task_.count);
      std::swap(values_, spare_);
    }
  }

  void summarise(Stage first, std::uint32_t summary) {
    if (sums_ == 0) {
      sums_pitch_ = 2 * sizeof(Summary) + Summary::lanes * (task_.stretches(1) * sizeof(Sums<double>) +
                                                            task_.blocks() * sizeof(Sums<float>));
      sums_ = draft_.allocate_scratch(shape_.channels * sums_pitch_).at;
    }
    int stage = 0;
    for (const std::uint32_t items :
         {1U, task_.blocks() * Summary::lanes, task_.stretches(summary) * Summary::lanes, 1U})
      add(first + stage++, items, summary, sums_, sums_pitch_);
  }

  // Down to the nearest elements, and linearly back up.
  void coarsen(double share) {
    const Triple& size = shape_.size;
    Triple small{};
    for (int axis = 0; axis < 3; ++axis)
      small[axis] = std::max<std::int64_t>(1, std::llrint(size[axis] * share));
    if (small == size) return;
    const std::int64_t planes = shape_.channels * shape_.planes;
    std::int64_t stride = bytes() / planes;
    MoveBuilder shrinking;
    shrinking.begin(float_bytes, float_bytes).side({planes}, stride);
    for (int axis = 0; axis < 3; ++axis) {
      stride /= size[axis];
      shrinking.listed_side({small[axis]}, [&](std::int64_t i) {
        return (2 * i + 1) * size[axis] / (2 * small[axis]) * stride;
      });
    }
    const Spot coarse = small[0] * small[1] * small[2] * planes * float_bytes <= bytes()
                            ? spare()
                            : draft_.allocate_scratch(small[0] * small[1] * small[2] * planes * float_bytes);
    shrinking.write(draft_).add(draft_, Stage::shrink, values_, coarse);
    ResamplingTask enlarging;
    enlarging.describe_enlarging(small, size, planes);
    enlarging.add(draft_, 0, coarse, values_, true);
  }

 private:
  std::int64_t bytes() const { return shape_.channels * task_.count * float_bytes; }
  const Spot& spare() {
    if (spare_.at == 0) spare_ = draft_.allocate_scratch(bytes());
    return spare_;
  }

  Draft& draft_;
  const Recipe::Jittering& shape_;
  Spot values_;
  Spot spare_;
  Jittering task_{};
  Address address_ = 0;
  Address sums_ = 0;
  std::int64_t sums_pitch_ = 0;
};

}  // namespace

void add_coloring(Draft& draft, const Recipe::Coloring& coloring, const Draw& draw, const Spot& values) {
  const std::span steps = std::span(draw.color).first(draw.color_steps);
  const bool has_contrast = std::ranges::count(steps, ColorStep::Kind::contrast, &ColorStep::kind) > 0;
  Coloring task{};
  std::ranges::copy(steps, task.steps);
  std::ranges::copy(coloring.mean, task.mean);
  std::ranges::copy(coloring.scale, task.scale);
  task.channel_pitch = coloring.frames * coloring.pixels;
  task.count = steps.size();
  task.pixels = narrowed(coloring.pixels);
  task.parts = has_contrast ? std::min(coloring.pixels / pixels_in_part + 1, max_grey_parts) : 0;
  const Address address = draft.write(task);
  const Address first = values.checked(0, 3 * task.channel_pitch * float_bytes);
  for (std::int64_t frame = 0; frame < coloring.frames; ++frame) {
    const Address red = first + frame * coloring.pixels * float_bytes;
    const Address sums = has_contrast ? draft.allocate_scratch((task.parts + 1) * sizeof(GreySum)).at : 0;
    if (has_contrast) draft.add(Stage::sum_greys, {address, red, sums, task.parts, 0});
    if (has_contrast) draft.add(Stage::total_greys, {address, red, sums, 1, 0});
    draft.add(Stage::recolor, {address, red, sums, task.pixels, 0});
  }
}

Spot add_jitter(Draft& draft, const Recipe::Jittering& shape, const Draw& draw, std::size_t output,
                Spot values) {
  const JitterOf<double>& amounts = draw.jitter;
  JitterTasks tasks(draft, shape, draw, output, values);
  if (amounts.noise) tasks.change_values(Stage::add_noise);
  tasks.blur();
  if (amounts.brightness) tasks.change_values(Stage::brighten);
  if (amounts.contrast) {
    tasks.summarise(Stage::summarise_for_contrast, 0);
    tasks.change_values(Stage::change_contrast);
  }
  if (amounts.coarsen) tasks.coarsen(*amounts.coarsen);
  if (amounts.gamma) {
    tasks.summarise(Stage::summarise_for_gamma, 0);
    tasks.change_values(Stage::raise_shares);
    tasks.summarise(Stage::summarise_raised, 1);
    tasks.change_values(Stage::restore_moments);
  }
  return tasks.values();
}

void add_counting(Draft& draft, std::int64_t token, std::int64_t count, const Spot& tokens) {
  const std::uint32_t stretches = narrowed((count + Counting::stretch - 1) / Counting::stretch);
  const Entry entry{draft.write(Counting{token, narrowed(count)}), tokens.checked(0, count * 8),
                    draft.allocate_scratch(stretches * std::int64_t{4}).at, stretches, 0};
  draft.add(Stage::find_tokens, entry);
  draft.add(Stage::count_positions, entry);
}

}  // namespace fastshard::cuda
