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

void change_contrast(double factor, float* values, std::int64_t count, const ValueKernels& kernels) {
  Summary summary;
  kernels.summarise(values, count, summary);
  if (!(summary.lowest < summary.highest)) return;
  const auto mean = static_cast<float>(mean_of(summary));
  kernels.rescale(values, count, {mean, static_cast<float>(factor), mean, summary.lowest, summary.highest});
}

// Restoring the mean and deviation also undoes the mapping to [0, 1].
void change_gamma(double exponent, float* values, std::int64_t count, const ValueKernels& kernels) {
  Summary before;
  kernels.summarise(values, count, before);
  const float range = before.highest - before.lowest;
  if (!std::isnormal(range)) return;
  Summary after;
  for (std::int64_t at = 0; at < count; at += at_once) {
    kernels.raise(values + at, std::min(at_once, count - at), before.lowest, range,
                  static_cast<float>(exponent));
    kernels.summarise(values + at, std::min(at_once, count - at), after);
  }
  kernels.rescale(
      values, count,
      {static_cast<float>(mean_of(after)), static_cast<float>(deviation_of(before) / deviation_of(after)),
       static_cast<float>(mean_of(before))});
}

}  // namespace

void Jitterer::apply(const JitterOf<double>& amounts, std::uint64_t noise_key, float* values,
                     std::int64_t planes, const Triple& size, const Kernels& kernels) {
  kernels_ = &resample_kernels(kernels);
  const ValueKernels& pointwise = value_kernels(kernels);
  const std::int64_t plane = size[0] * size[1] * size[2];
  const std::int64_t count = planes * plane;
  if (amounts.noise) pointwise.add_noise(values, 0, count, static_cast<float>(*amounts.noise), noise_key);
  for (std::int64_t at = 0; amounts.blur && at < count; at += plane) blur(*amounts.blur, values + at, size);
  if (amounts.brightness)
    pointwise.rescale(values, count, {.factor = static_cast<float>(*amounts.brightness)});
  if (amounts.contrast) change_contrast(*amounts.contrast, values, count, pointwise);
  for (std::int64_t at = 0; amounts.coarsen && at < count; at += plane)
    coarsen(*amounts.coarsen, values + at, size);
  if (amounts.gamma) change_gamma(*amounts.gamma, values, count, pointwise);
}

// Along x and y. The target may be the slice.
void Jitterer::blur_slice(const float* slice, const Triple& size, float* target) {
  const auto [depth, height, width] = size;
  const std::int64_t taps = std::ssize(weights_);
  const std::int64_t radius = taps / 2;
  const BlendKernel blend = kernels_->blend(DType::float32);
  auto* const row = row_.reserve<float>(width + taps);
  auto* const across = slice_.reserve<float>(height * width);
  for (std::int64_t tap = 0; tap < taps; ++tap) rows_[tap] = bytes_of(row + tap);
  for (std::int64_t y = 0; y < height; ++y, slice += width) {
    std::memcpy(row + radius, slice, width * sizeof(float));
    for (std::int64_t i = 0; i < radius; ++i) {
      row[i] = slice[indices_[2][i]];
      row[radius + width + i] = slice[indices_[2][radius + width + i]];
    }
    blend(rows_.data(), weights_.data(), taps, width, across + y * width);
  }
  if (height == 1) std::memcpy(target, across, width * sizeof(float));
  for (std::int64_t y = 0; height > 1 && y < height; ++y) {
    for (std::int64_t tap = 0; tap < taps; ++tap)
      rows_[tap] = bytes_of(across + indices_[1][y + tap] * width);
    blend(rows_.data(), weights_.data(), taps, width, target + y * width);
  }
}

void Jitterer::blur(double sigma, float* plane, const Triple& size) {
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
  if (size[0] == 1) return blur_slice(plane, size, plane);

  // A ring holds the slices within the radius, blurred along x and y, while their places are overwritten.
  const std::int64_t area = size[1] * size[2];
  const std::int64_t pitch = round_up(area, 1024) + 144;  // Not in step with the cache's sets.
  const std::int64_t held = std::min(taps, size[0]);
  auto* const ring = slices_.reserve<float>(held * pitch);
  for (std::int64_t z = -radius; z < size[0]; ++z) {
    if (z + radius < size[0])
      blur_slice(plane + (z + radius) * area, size, ring + (z + radius) % held * pitch);
    if (z < 0) continue;
    for (std::int64_t tap = 0; tap < taps; ++tap)
      rows_[tap] = bytes_of(ring + indices_[0][z + tap] % held * pitch);
    kernels_->blend(DType::float32)(rows_.data(), weights_.data(), taps, area, plane + z * area);
  }
}

// Down to the nearest elements, and linearly back up.
void Jitterer::coarsen(double share, float* plane, const Triple& size) {
  Triple small{};
  for (int axis = 0; axis < 3; ++axis) {
    small[axis] = std::max<std::int64_t>(1, std::llrint(size[axis] * share));
    indices_[axis].resize(small[axis]);
    for (std::int64_t i = 0; i < small[axis]; ++i)
      indices_[axis][i] = (2 * i + 1) * size[axis] / (2 * small[axis]);
  }
  if (small == size) return;
  auto* const coarse = slices_.reserve<float>(small[0] * small[1] * small[2]);
  float* next = coarse;
  for (const std::int64_t z : indices_[0]) {
    for (const std::int64_t y : indices_[1]) {
      const float* const row = plane + (z * size[1] + y) * size[2];
      for (const std::int64_t x : indices_[2]) *next++ = row[x];
    }
  }
  constexpr std::int64_t element = sizeof(float);
  resizer_.prepare(Mapping({.extent = small, .resized = size, .window = size, .size = size}),
                   {.data = bytes_of(coarse),
                    .strides = {small[1] * small[2] * element, small[2] * element, element},
                    .extent = small},
                   *kernels_);
  for (std::int64_t number = 0; number < resizer_.bands(); ++number) {
    const OutputBand band = resizer_.make({.count = 1}, number);
    for (std::int64_t y = 0; y < band.height; ++y)
      std::memcpy(plane + (band.z * size[1] + band.y + y) * size[2], band.planes[0] + y * band.row_pitch,
                  size[2] * element);
  }
}

}  // namespace fastshard
