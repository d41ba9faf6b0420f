// Random warps and resizes, compared with a plain implementation in double, and between instruction sets.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <random>
#include <string>

#include "fastshard/cpu/jitter.hpp"
#include "fastshard/cpu/warper.hpp"
#include "fastshard/kernels/dispatch.hpp"

namespace fastshard::testing {

class ResampleCase {
 public:
  explicit ResampleCase(std::uint64_t seed) : random_(seed), mapping_(draw_placement()) {
    resample_ = static_cast<Resample>(below(4) % 3);
    constexpr DType types[] = {DType::uint8, DType::int16, DType::float32, DType::float32, DType::int64};
    scene_.type = types[below(5)];
    scene_.pad_mode = static_cast<PadMode>(below(4) % 3);
    scene_.pad = -1;
    work_ = resample_ == Resample::linear || scene_.type == DType::float32
                ? DType::float32
                : (scene_.type == DType::int64 ? DType::int64 : DType::int32);
    group_.count = static_cast<int>(1 + below(4));
    store_what_is_reached(below(3) == 0);
  }

  // Empty if all is well.
  std::string disagreements() const {
    const std::vector<double> first = resampled(*supported_kernels().front());
    for (const Kernels* kernels : supported_kernels()) {
      if (resampled(*kernels) != first) return std::string(kernels->name) + " gives other bits";
    }
    std::size_t at = 0;
    for (int plane = 0; plane < group_.count; ++plane) {
      for_each({{}, mapping_.size},
               [&](const Triple& index) { at += is_right(plane, index, first[at]) ? 1 : 0; });
    }
    return at == first.size() ? "" : "wrong values";
  }

 private:
  using Point = std::array<double, 3>;

  template <class Visit>
  static void for_each(const Bounds& bounds, const Visit& visit) {
    for (std::int64_t z = bounds.first[0]; z < bounds.end[0]; ++z) {
      for (std::int64_t y = bounds.first[1]; y < bounds.end[1]; ++y) {
        for (std::int64_t x = bounds.first[2]; x < bounds.end[2]; ++x) visit(Triple{z, y, x});
      }
    }
  }

  std::int64_t below(std::int64_t limit) { return static_cast<std::int64_t>(random_() % limit); }

  Placement draw_placement() {
    const bool volume = below(3) == 0;
    Placement placement{.scaled = {volume, true, true}};
    const bool resizes = below(2) == 0;
    const std::int64_t longest = below(4) == 0 ? 4 : (volume ? 36 : 90);
    for (int axis = volume ? 0 : 1; axis < 3; ++axis) {
      const std::int64_t far = axis == 2 && below(4) == 0 ? 100000 : 0;
      scene_.extent[axis] = far + 1 + below(2 * longest);
      placement.extent[axis] = 1 + below(longest);
      placement.origin[axis] = far + below(scene_.extent[axis] - far) - placement.extent[axis] / 2;
      placement.resized[axis] = resizes && below(2) == 0 ? 1 + below(longest) : placement.extent[axis];
      placement.offset[axis] = below(5) - 2;
      placement.window[axis] = std::max<std::int64_t>(1, placement.resized[axis] - below(3));
      placement.size[axis] = resizes && below(2) == 0 ? 1 + below(longest) : placement.window[axis];
      placement.flipped[axis] = below(2) == 0;
      if (!resizes && volume) placement.warp.degrees[axis] = draw_angle();
    }
    placement.transposed = below(2) == 0;
    if (!resizes) placement.warp.degrees[0] = draw_angle();
    if (!resizes && below(2) == 0) placement.warp.scale = 0.25 + below(1000) / 400.0;
    return placement;
  }

  double draw_angle() { return below(2) == 0 ? 90.0 * below(4) + 0.1 * below(2) : below(36000) / 100.0; }

  double value(int plane, Triple index) const {
    for (int axis = 0; axis < 3; ++axis) {
      std::int64_t& i = index[axis];
      const std::int64_t last = scene_.extent[axis] - 1;
      if (scene_.pad_mode == PadMode::constant && (i < 0 || i > last)) return scene_.pad;
      if (scene_.pad_mode == PadMode::edge || last == 0) i = std::clamp<std::int64_t>(i, 0, last);
      while (i < 0 || i > last) i = i < 0 ? -i : 2 * last - i;
    }
    const std::uint64_t hash =
        (plane + 7 * index[0] + 311 * index[1] + 90001 * index[2]) * 0x9E3779B97F4A7C15;
    return static_cast<double>((hash * hash >> 40) % (resample_ == Resample::vote ? 3 : 100));
  }

  // Only that, so that a sanitizer sees any read beyond it.
  void store_what_is_reached(bool interleaved) {
    Bounds box = mapping_.reach(resample_);
    std::int64_t stride = size_of(scene_.type) * (interleaved ? group_.count : 1);
    for (int axis = 2; axis >= 0; --axis) {
      std::int64_t low = scene_.extent[axis] - 1;
      std::int64_t high = 0;
      for (std::int64_t i = box.first[axis]; i < box.end[axis]; ++i) {
        const std::int64_t stored = padded_index(i, scene_.extent[axis], scene_.pad_mode);
        if (stored >= 0) low = std::min(low, stored), high = std::max(high, stored);
      }
      scene_.first[axis] = box.first[axis] = std::min(low, high);
      box.end[axis] = high + 1;
      scene_.strides[axis] = stride;
      stride *= box.end[axis] - box.first[axis];
    }
    bytes_.resize(stride * (interleaved ? 1 : group_.count));
    scene_.data = bytes_.data();
    for (int plane = 0; plane < group_.count; ++plane) {
      group_.offsets[plane] = plane * (interleaved ? size_of(scene_.type) : stride);
      for_each(box, [&](const Triple& index) {
        const auto whole = static_cast<std::int64_t>(value(plane, index));
        const auto real = static_cast<float>(whole);
        std::memcpy(&bytes_[scene_.at(index[0], index[1], index[2]) - scene_.data + group_.offsets[plane]],
                    scene_.type == DType::float32 ? static_cast<const void*>(&real) : &whole,
                    size_of(scene_.type));
      });
    }
  }

  std::vector<double> resampled(const Kernels& kernels) const {
    const Triple& size = mapping_.size;
    std::vector<double> values(group_.count * size[0] * size[1] * size[2]);
    const auto collect = [&](auto& resampler) {
      for (std::int64_t number = 0; number < resampler.bands(); ++number) {
        const OutputBand band = resampler.make(group_, number);
        for (int plane = 0; plane < group_.count; ++plane) {
          for_each({{}, {band.depth, band.height, size[2]}}, [&](const Triple& i) {
            const void* row = band.planes[plane] + i[0] * band.slice_pitch + i[1] * band.row_pitch;
            double& target =
                values[((plane * size[0] + band.z + i[0]) * size[1] + band.y + i[1]) * size[2] + i[2]];
            if (work_ == DType::float32) target = static_cast<const float*>(row)[i[2]];
            if (work_ == DType::int32) target = static_cast<const std::int32_t*>(row)[i[2]];
            if (work_ == DType::int64)
              target = static_cast<double>(static_cast<const std::int64_t*>(row)[i[2]]);
          });
        }
      }
    };
    if (Resizer resizer; mapping_.separable && resample_ == Resample::linear) {
      resizer.prepare(mapping_, scene_, resample_kernels(kernels));
      collect(resizer);
    } else {
      Warper warper;
      warper.prepare(mapping_, scene_, resample_, work_, resample_kernels(kernels));
      collect(warper);
    }
    return values;
  }

  bool is_right(int plane, const Triple& index, double found) const {
    Point point{};
    Point radius{1, 1, 1};
    Bounds taps;
    for (int axis = 0; axis < 3; ++axis) {
      point[axis] = mapping_.start(axis);
      for (int along = 0; along < 3; ++along) {
        point[axis] += mapping_.matrix[axis][along] * index[along];
        if (mapping_.separable && resample_ == Resample::linear)
          radius[axis] = std::max(radius[axis], std::abs(mapping_.matrix[axis][along]));
      }
      taps.first[axis] = std::llround(std::ceil(point[axis] - radius[axis]));
      taps.end[axis] = std::llround(std::floor(point[axis] + radius[axis])) + 1;
      for (const std::int64_t edge : {mapping_.edges.first[axis], mapping_.edges.end[axis]}) {
        if (!mapping_.separable) break;
        if (std::abs(point[axis] + 0.5 - edge) < 1e-4) return true;  // Either side will do.
        point[axis] + 0.5 > edge ? taps.first[axis] = std::max(taps.first[axis], edge)
                                 : taps.end[axis] = std::min(taps.end[axis], edge);
      }
    }
    std::map<double, double> votes;
    double total = 0;
    double sum = 0;
    bool is_near = false;
    for_each(taps, [&](const Triple& tap) {
      double weight = 1;
      bool near = true;
      for (int axis = 0; axis < 3; ++axis) {
        weight *= 1 - std::abs(tap[axis] - point[axis]) / radius[axis];
        near = near && std::abs(tap[axis] - point[axis]) < 0.5001;
      }
      const double stored = value(plane, tap);
      if (resample_ == Resample::vote) votes[stored] += weight;
      total += weight;
      sum += weight * stored;
      is_near = is_near || (near && stored == found);
    });
    if (resample_ == Resample::linear) return std::abs(sum / total - found) < 1e-2;
    if (resample_ == Resample::nearest) return is_near;
    const double won = votes[found];
    return std::ranges::all_of(votes, [&](const auto& vote) { return vote.second < won + 2e-4; });
  }

  std::mt19937_64 random_;
  SourcePlanes scene_;
  Mapping mapping_;
  Resample resample_;
  DType work_;
  PlaneGroup group_;
  std::vector<std::byte> bytes_;
};

// Whether logarithms and jitter give the same bits with every instruction set.
inline bool values_agree(std::uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto side = [&](int limit) { return static_cast<std::int64_t>(1 + random() % limit); };
  const Triple size{side(9), side(30), side(90)};
  std::vector<float> given(size[0] * size[1] * size[2]);
  for (float& value : given)
    value = std::ldexp(static_cast<float>(side(1 << 20) - 1000), static_cast<int>(side(9)) - 25);
  std::vector<float> first;
  for (const Kernels* kernels : supported_kernels()) {
    std::vector<float> values(given.size());
    const float parameters[] = {1, 0.5, 2, -30, 5, 4.34F, 1, given[0]};
    Lookahead nothing;
    value_kernels(*kernels).transform(DType::float32, static_cast<LogKind>(seed % 3),
                                      false)({reinterpret_cast<const std::byte*>(given.data()), 0,
                                              sizeof(float), reinterpret_cast<std::byte*>(values.data()), 1,
                                              std::ssize(given), parameters, 1, nullptr, nullptr, &nothing});
    Crew::Seat alone;
    Jitterer().apply({0.1, 0.8, 1.1, 1.2, 0.7, 1.3}, seed, values.data(), 1, size, *kernels, alone);
    for (float& value : values) value = std::isnan(value) ? 0 : value;
    if (first.empty()) first = values;
    if (std::memcmp(first.data(), values.data(), first.size() * sizeof(float)) != 0) return false;
  }
  return true;
}

}  // namespace fastshard::testing
