#include "fastshard/cpu/finisher.hpp"

#include "fastshard/cpu/jitter.hpp"
#include "fastshard/dataset/positions.hpp"
#include "fastshard/recipe/amounts.hpp"

namespace fastshard {
namespace {

thread_local Jitterer jitterer;

// An axis's place among z, y and x. Jitter works along D, H and W, or a signal, even if nothing resamples
// them.
int place_of(const Axis& axis, const FieldLayout& field) {
  if (axis.grid >= 0 || axis.dropped) return axis.grid;
  if (axis.role >= 0) return grid_of(axis.role);
  const bool is_signal =
      axis.name != 'C' &&
      std::ranges::none_of(field.axes,
                           [&](const Axis& other) {
                             return other.name != 'C' && !other.dropped && other.stored > axis.stored;
                           }) &&
      axis.stored > 0;
  const auto named =
      field.is_picture() ? static_cast<int>(std::string_view("DHW").find(axis.name)) : (is_signal ? 2 : -1);
  return std::ranges::count(field.axes, named, &Axis::grid) > 0 ? -1 : named;
}

}  // namespace

Finisher::Finisher(const FieldLayout& field, std::optional<Jitter> jitter, std::size_t number,
                   const Kernels& kernels)
    : planes_(field),
      jitter_(jitter),
      number_(number),
      kernels_(kernels),
      positions_after_(field.positions_after) {
  if (positions_after_) {
    planes_ = tokens_of(field);
    const StridedAxis steps{'?', field.axes[0].extent, size_of(field.output), field.axes[0].indices};
    last_.emplace(std::vector{steps}, 0, field.output, field.output, std::vector{Scaling{}}, ValueRules{},
                  kernels);
    return;
  }
  planes_.jitter = false;
  if (jitter_) planes_.output = DType::float32;
  // Resampled axes come last. Jitter wants channels first, then other axes in stored order, then z, y and x.
  std::ranges::stable_sort(planes_.axes, {}, [&](const Axis& axis) {
    if (!jitter_) return std::tuple(false, axis.grid, false, 0);
    return std::tuple(axis.grid >= 0, place_of(axis, field), axis.name != 'C', axis.stored);
  });
  std::vector<StridedAxis> axes(field.axes.size());
  std::int64_t stride = size_of(planes_.output);
  int inner = 3;
  bool in_order = true;
  for (auto axis = planes_.axes.rbegin(); axis != planes_.axes.rend(); stride *= axis->extent, ++axis) {
    const auto original = std::ranges::find(field.axes, axis->stored, &Axis::stored);
    axes[original - field.axes.begin()] = {axis->name, axis->extent, stride, {}};
    if (place_of(*original, field) >= 0 && inner > 0) {
      size_[--inner] = axis->extent;
    } else {
      (axis->name == 'C' ? channels_ : planes_per_channel_) *= axis->extent;
    }
  }
  for (const StridedAxis& axis : axes) {
    stride /= axis.extent;
    in_order = in_order && (axis.extent == 1 || axis.stride == stride);
  }
  if (!in_order || planes_.output != field.output)
    last_.emplace(axes, 0, planes_.output, field.output, std::vector{Scaling{}}, ValueRules{}, kernels);
}

void Finisher::run(const Draw& draw, std::byte* planes, const Transfer& transfer) const {
  if (jitter_) {
    const JitterOf<double> amounts = draw_jitter(*jitter_, draw);
    const std::uint64_t key = derive_key(draw.key_for(Choice::noise), number_);
    const std::int64_t count = planes_per_channel_ * size_[0] * size_[1] * size_[2];
    for (std::int64_t channel = 0; channel < channels_; ++channel) {
      jitterer.apply(amounts, derive_key(key, channel), reinterpret_cast<float*>(planes) + channel * count,
                     planes_per_channel_, size_, kernels_);
    }
  }
  if (positions_after_) {
    auto* const tokens = reinterpret_cast<std::int64_t*>(planes);
    count_positions({tokens, tokens + planes_.axes[0].extent}, *positions_after_);
  }
  if (last_) last_->run({planes, transfer.target, transfer.scratch, {}, transfer.seam});
}

}  // namespace fastshard
