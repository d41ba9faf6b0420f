// The steps of cpu/jitter.cpp. `from` is a channel's values, and an item is one of them unless it is a sum.
#pragma once

#include "fastshard/cuda/kernels/resampling.hpp"

namespace fastshard::cuda {

inline float& value_of(const Item& item) { return item.at<float>(item.entry.from)[item.index]; }

inline std::uint32_t scrambled(std::uint32_t bits) {
  bits = (bits ^ bits >> 16) * 0x85EBCA6B;
  bits = (bits ^ bits >> 13) * 0xC2B2AE35;
  return bits ^ bits >> 16;
}

// `number` is the channel.
inline void add_noise(const Item& item) {
  const Jittering& task = item.task<Jittering>();
  const std::uint64_t key = following<std::uint64_t>(&task)[item.entry.number];
  const auto place = static_cast<std::uint32_t>(key + (item.index & ~16U));
  const std::uint32_t first = scrambled(scrambled(place) ^ static_cast<std::uint32_t>(key >> 32));
  const std::uint32_t second = scrambled(first + place);
  const float radius = sqrtf(log_of_normal(static_cast<float>(first >> 1 | 1) * 0x1p-31F) * -2) * task.noise;
  const float angle = static_cast<float>(static_cast<std::int32_t>(second)) * (0.785398163F * 0x1p-31F);
  const float square = angle * angle;
  const float sine = angle * (1 + square * (-1.0F / 6 + square * (1.0F / 120 - square * (1.0F / 5040))));
  const float cosine = 1 + square * (-0.5F + square * (1.0F / 24 - square * (1.0F / 720)));
  value_of(item) += (second % 2 == 1 ? -radius : radius) *
                    ((item.index & 16) == 0 ? 1 - 2 * sine * sine : 2 * sine * cosine);
}

// Along the axis `number`, into `to`.
inline void blur(const Item& item) {
  const Jittering& task = item.task<Jittering>();
  const auto* const weights = following<float>(following<std::uint64_t>(&task), task.channels);
  std::uint32_t pitch = 1;
  for (std::uint32_t axis = 2; axis > item.entry.number; --axis) pitch *= task.size[axis];
  const std::uint32_t extent = task.size[item.entry.number];
  const std::int64_t at = item.index / pitch % extent;
  const float* const line = &value_of(item) - at * pitch;
  float sum = -0.0F;
  for (std::uint32_t tap = 0; tap <= 2 * task.radius; ++tap)
    sum += weights[tap] * line[reflected(at + tap - task.radius, extent) * pitch];
  item.at<float>(item.entry.to)[item.index] = sum;
}

inline void brighten(const Item& item) {
  value_of(item) = value_of(item) * item.task<Jittering>().brightness + 0.0F;
}

struct Summarising {
  explicit Summarising(const Item& item)
      : task(item.task<Jittering>()),
        values(item.at<const float>(item.entry.from)),
        summary(item.at<Summary>(item.entry.to)[item.entry.number]),
        lanes(item.at<Sums<double>>(item.entry.to + 2 * sizeof(Summary))),
        blocks(reinterpret_cast<Sums<float>*>(lanes + task.stretches(1) * Summary::lanes)) {}

  const Jittering& task;
  const float* values;
  Summary& summary;
  Sums<double>* lanes;
  Sums<float>* blocks;
};

template <class Real>
Sums<Real> no_sums() {
  return {0, 0, infinity<float>(), -infinity<float>(), 0};
}

template <class Real, class Other>
void add_to(Sums<Real>& sums, const Sums<Other>& more) {
  sums = {sums.sum + more.sum, sums.squares + more.squares, least(sums.lowest, more.lowest),
          most(sums.highest, more.highest), sums.count + more.count};
}

inline void find_origin(const Item& item) {
  const Summarising own(item);
  std::uint32_t at = 0;
  while (at < own.task.count && !is_finite(own.values[at])) ++at;
  own.summary.origin = at < own.task.count ? own.values[at] : 0;
}

// An item is a lane of a block.
inline void sum_blocks(const Item& item) {
  const Summarising own(item);
  const std::uint32_t first = item.index / Summary::lanes * Summary::block;
  const std::uint32_t end = least(first + Summary::block, own.task.count);
  Sums<float> sums = no_sums<float>();
  for (std::uint32_t at = first + item.index % Summary::lanes; at < end; at += Summary::lanes) {
    const float value = own.values[at];
    const float away = value - own.summary.origin;
    if (is_finite(value)) add_to(sums, Sums<float>{away, away * away, value + 0.0F, value + 0.0F, 1});
  }
  own.blocks[item.index] = sums;
}

// An item is a lane of a stretch of blocks.
inline void sum_lanes(const Item& item) {
  const Summarising own(item);
  const std::uint32_t each = own.task.blocks_in_stretch(item.entry.number);
  const std::uint32_t first = item.index / Summary::lanes * each;
  Sums<double> sums = no_sums<double>();
  for (std::uint32_t block = first; block < least(first + each, own.task.blocks()); ++block)
    add_to(sums, own.blocks[block * Summary::lanes + item.index % Summary::lanes]);
  own.lanes[item.index] = sums;
}

inline void total_lanes(const Item& item) {
  const Summarising own(item);
  Sums<double> sums = no_sums<double>();
  for (std::uint32_t lane = 0; lane < own.task.stretches(item.entry.number) * Summary::lanes; ++lane)
    add_to(sums, own.lanes[lane]);
  const double shift = sums.sum / sums.count;
  own.summary.mean = static_cast<float>(own.summary.origin + shift);
  own.summary.deviation = sqrt(most(0.0, sums.squares / sums.count - shift * shift));
  own.summary.lowest = sums.lowest;
  own.summary.highest = sums.highest;
  if (item.entry.number == 1)
    own.summary.factor = static_cast<float>((&own.summary)[-1].deviation / own.summary.deviation);
}

inline void change_contrast(const Item& item) {
  const Summary& all = *item.at<const Summary>(item.entry.to);
  if (!(all.lowest < all.highest)) return;
  value_of(item) = clipped((value_of(item) - all.mean) * item.task<Jittering>().contrast + all.mean,
                           all.lowest, all.highest);
}

inline bool has_range(const Summary& all) {
  const float range = all.highest - all.lowest;
  return is_finite(range) && range >= 0x1p-126F;
}

inline void raise_shares(const Item& item) {
  const Summary& all = *item.at<const Summary>(item.entry.to);
  const float value = value_of(item);
  if (!has_range(all) || !is_finite(value)) return;
  const float share = clipped((value - all.lowest) * (1 / (all.highest - all.lowest)), 0x1p-126F, 1.0F);
  value_of(item) = value > all.lowest ? exponential(log_of_normal(share) * item.task<Jittering>().gamma) : 0;
}

inline void restore_moments(const Item& item) {
  const Summary* const both = item.at<const Summary>(item.entry.to);
  if (has_range(both[0])) value_of(item) = (value_of(item) - both[1].mean) * both[1].factor + both[0].mean;
}

}  // namespace fastshard::cuda
