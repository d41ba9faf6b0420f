#include "fastshard/cpu/jitter.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "fastshard/base/portable_math.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t at_once = 4096;  // Values that stay in the L1 cache from one kernel to the next.

const std::byte* bytes_of(const float* values) { return reinterpret_cast<const std::byte*>(values); }

double mean_of(const Summary& summary) { return summary.origin + summary.sum / summary.count; }

double deviation_of(const Summary& summary) {
  const double shift = summary.sum / summary.count;
  return std::sqrt(std::max(0.0, summary.squares / summary.count - shift * shift));
}

}  // namespace

// Its functions are phases. Sums are taken by one thread, so that they keep their order.
struct Jitterer::Channel {
  std::int64_t plane() const { return size[0] * size[1] * size[2]; }

  // Calls work(values, their place, count) for runs that start at multiples of `at_once`.
  template <class Work>
  void each_run(const Work& work) const {
    seat.share([&](Portion portion) {
      const std::int64_t runs = (count - 1) / at_once + 1;
      const std::int64_t first = portion.first(runs) * at_once;
      const std::int64_t end = std::min(count, portion.end(runs) * at_once);
      if (first < end) work(values + first, first, end - first);
    });
  }

  void summarise(Summary& summary, std::int64_t step) const {
    seat.each(1, [&](std::int64_t) {
      summary = {};
      for (std::int64_t at = 0; at < count; at += step)
        kernels.summarise(values + at, std::min(step, count - at), summary);
    });
  }

  void change_contrast(float factor) const {
    const Summary& before = summaries[0];
    summarise(summaries[0], count);
    each_run([&](float* run, std::int64_t, std::int64_t length) {
      if (!(before.lowest < before.highest)) return;
      const auto mean = static_cast<float>(mean_of(before));
      kernels.rescale(run, length, {mean, factor, mean, before.lowest, before.highest});
    });
  }

  // Restoring the mean and deviation also undoes the mapping to [0, 1].
  void change_gamma(float exponent) const {
    const Summary& before = summaries[0];
    Summary& after = summaries[1];
    const auto range = [&] { return before.highest - before.lowest; };
    summarise(summaries[0], count);
    each_run([&](float* run, std::int64_t, std::int64_t length) {
      for (std::int64_t at = 0; at < length && std::isnormal(range()); at += at_once) {
        kernels.raise(run + at, std::min(at_once, length - at), before.lowest, range(), exponent);
        if (seat.size() == 1) kernels.summarise(run + at, std::min(at_once, length - at), after);
      }
    });
    if (seat.size() > 1) summarise(after, at_once);
    each_run([&](float* run, std::int64_t, std::int64_t length) {
      if (!std::isnormal(range())) return;
      kernels.rescale(
          run, length,
          {static_cast<float>(mean_of(after)), static_cast<float>(deviation_of(before) / deviation_of(after)),
           static_cast<float>(mean_of(before))});
    });
  }

  float* values;
  std::int64_t count;
  Triple size;
  const ValueKernels& kernels;
  Crew::Seat& seat;
  Summary* summaries;  // Two.
  float* spare;        // As many as the values, for a crew.
};

void Jitterer::apply(const JitterOf<double>& amounts, std::uint64_t noise_key, float* values,
                     std::int64_t planes, const Triple& size, const Kernels& kernels, Crew::Seat& seat,
                     std::byte* spare) {
  kernels_ = &resample_kernels(kernels);
  Summary own[2];
  const bool alone = seat.size() == 1;
  const Channel channel{values,
                        planes * size[0] * size[1] * size[2],
                        size,
                        value_kernels(kernels),
                        seat,
                        alone ? own : reinterpret_cast<Summary*>(spare),
                        alone ? nullptr : reinterpret_cast<float*>(spare + spare_bytes(0))};
  if (amounts.noise) {
    channel.each_run([&, deviation = static_cast<float>(*amounts.noise)](float* run, std::int64_t first,
                                                                         std::int64_t length) {
      channel.kernels.add_noise(run, first, length, deviation, noise_key);
    });
  }
  if (amounts.blur) blur(*amounts.blur, channel);
  if (amounts.brightness) {
    channel.each_run(
        [&, factor = static_cast<float>(*amounts.brightness)](float* run, std::int64_t, std::int64_t length) {
          channel.kernels.rescale(run, length, {.factor = factor});
        });
  }
  if (amounts.contrast) channel.change_contrast(static_cast<float>(*amounts.contrast));
  if (amounts.coarsen) coarsen(*amounts.coarsen, channel);
  if (amounts.gamma) channel.change_gamma(static_cast<float>(*amounts.gamma));
}

// Along x and y. For the whole of it, the target may be the slice.
void Jitterer::blur_rows(const float* slice, const Triple& size, Portion portion, float* target) {
  const auto [depth, height, width] = size;
  const std::int64_t taps = std::ssize(weights_);
  const std::int64_t radius = taps / 2;
  const BlendKernel blend = kernels_->blend(DType::float32);
  auto* const row = row_.reserve<float>(width + taps);
  auto* const across = slice_.reserve<float>(height * width);
  for (std::int64_t tap = 0; tap < taps; ++tap) rows_[tap] = bytes_of(row + tap);
  const std::int64_t first = portion.first(height);
  const std::int64_t end = portion.end(height);
  if (first == end) return;
  std::int64_t y = std::max<std::int64_t>(first - radius, 0);
  for (slice += y * width; y < std::min(end + radius, height); ++y, slice += width) {
    std::memcpy(row + radius, slice, width * sizeof(float));
    for (std::int64_t i = 0; i < radius; ++i) {
      row[i] = slice[indices_[2][i]];
      row[radius + width + i] = slice[indices_[2][radius + width + i]];
    }
    blend(rows_.data(), weights_.data(), taps, width, across + y * width);
  }
  if (height == 1) std::memcpy(target, across, width * sizeof(float));
  for (y = first; height > 1 && y < end; ++y) {
    for (std::int64_t tap = 0; tap < taps; ++tap)
      rows_[tap] = bytes_of(across + indices_[1][y + tap] * width);
    blend(rows_.data(), weights_.data(), taps, width, target + y * width);
  }
}

// A crew reads a copy, since each needs its neighbours' values as they were.
void Jitterer::blur(double sigma, const Channel& channel) {
  const Triple& size = channel.size;
  const auto radius = static_cast<std::int64_t>(3 * sigma + 0.25);  // The odd width nearest to 6 sigma + 1/2.
  if (radius == 0) return;
  const std::int64_t taps = 2 * radius + 1;
  const auto weight = [&](std::int64_t tap) {
    return portable_exp((tap - radius) * (radius - tap) / (2 * sigma * sigma));
  };
  double total = 0;
  for (std::int64_t tap = 0; tap < taps; ++tap) total += weight(tap);
  weights_.resize(taps);
  rows_.resize(taps);
  for (std::int64_t tap = 0; tap < taps; ++tap) weights_[tap] = static_cast<float>(weight(tap) / total);
  for (int axis = 0; axis < 3; ++axis) {
    indices_[axis].resize(size[axis] + 2 * radius);
    for (std::int64_t i = 0; i < std::ssize(indices_[axis]); ++i)
      indices_[axis][i] = padded_index(i - radius, size[axis], PadMode::reflect);
  }
  if (channel.spare != nullptr)
    channel.each_run([&](const float* run, std::int64_t first, std::int64_t length) {
      std::copy_n(run, length, channel.spare + first);
    });
  const float* const source = channel.spare != nullptr ? channel.spare : channel.values;
  channel.seat.share([&](Portion portion) {
    for (std::int64_t at = 0; at < channel.count; at += channel.plane())
      blur_plane(source + at, size, portion, channel.values + at);
  });
}

void Jitterer::blur_plane(const float* plane, const Triple& size, Portion portion, float* target) {
  if (size[0] == 1) return blur_rows(plane, size, portion, target);
  const std::int64_t taps = std::ssize(weights_);
  const std::int64_t radius = taps / 2;
  const std::int64_t first = portion.first(size[0]);
  const std::int64_t end = portion.end(size[0]);

  // A ring holds the slices within the radius, blurred along x and y, while their places are overwritten.
  const std::int64_t area = size[1] * size[2];
  const std::int64_t pitch = round_up(area, 1024) + 144;  // Not in step with the cache's sets.
  const std::int64_t held = std::min(taps, size[0]);
  auto* const ring = slices_.reserve<float>(held * pitch);
  for (std::int64_t z = std::max(first - 2 * radius, -radius); first < end && z < end; ++z) {
    if (z + radius < size[0])
      blur_rows(plane + (z + radius) * area, size, {}, ring + (z + radius) % held * pitch);
    if (z < first) continue;
    for (std::int64_t tap = 0; tap < taps; ++tap)
      rows_[tap] = bytes_of(ring + indices_[0][z + tap] % held * pitch);
    kernels_->blend(DType::float32)(rows_.data(), weights_.data(), taps, area, target + z * area);
  }
}

// Down to the nearest elements, and linearly back up.
void Jitterer::coarsen(double share, const Channel& channel) {
  const Triple& size = channel.size;
  Triple small{};
  for (int axis = 0; axis < 3; ++axis) {
    small[axis] = std::max<std::int64_t>(1, std::llrint(size[axis] * share));
    indices_[axis].resize(small[axis]);
    for (std::int64_t i = 0; i < small[axis]; ++i)
      indices_[axis][i] = (2 * i + 1) * size[axis] / (2 * small[axis]);
  }
  if (small == size) return;
  const std::int64_t rows = small[0] * small[1];
  float* const coarse = channel.spare != nullptr ? channel.spare : slices_.reserve<float>(rows * small[2]);
  constexpr std::int64_t element = sizeof(float);
  resizer_.prepare(Mapping({.extent = small, .resized = size, .window = size, .size = size}),
                   {.data = bytes_of(coarse),
                    .strides = {small[1] * small[2] * element, small[2] * element, element},
                    .extent = small},
                   *kernels_);
  for (float* plane = channel.values; plane < channel.values + channel.count; plane += channel.plane()) {
    channel.seat.share([&](Portion portion) {
      float* next = coarse + portion.first(rows) * small[2];
      for (std::int64_t at = portion.first(rows), end = portion.end(rows); at < end; ++at) {
        const float* const row =
            plane + (indices_[0][at / small[1]] * size[1] + indices_[1][at % small[1]]) * size[2];
        for (const std::int64_t x : indices_[2]) *next++ = row[x];
      }
    });
    channel.seat.share([&](Portion portion) {
      for (std::int64_t number = portion.first(resizer_.bands()); number < portion.end(resizer_.bands());
           ++number) {
        const OutputBand band = resizer_.make({.count = 1}, number);
        for (std::int64_t y = 0; y < band.height; ++y)
          std::memcpy(plane + (band.z * size[1] + band.y + y) * size[2], band.planes[0] + y * band.row_pitch,
                      size[2] * element);
      }
    });
  }
}

}  // namespace fastshard
