// Weighted sums of rows. Only the resampling targets include this.
#pragma once

#include "fastshard/kernels/resample_kernels.hpp"
#include "fastshard/kernels/simd.hpp"

namespace fastshard {
namespace {

template <class From>
constexpr bool is_half = std::is_same_v<From, Half> || std::is_same_v<From, BrainHalf>;

// One vector of float32 or int32, from elements that those hold exactly.
template <class From, class To>
FASTSHARD_INLINE Vector<To> load_as(const std::byte* from) {
  if constexpr (std::is_same_v<From, To>) {
    return load<Vector<To>>(from);
  } else if constexpr (std::is_same_v<From, bool>) {  // Any byte but 0 is true.
    return __builtin_convertvector((widen<std::uint8_t>(from) != 0) & 1, Vector<To>);
  } else if constexpr (std::is_same_v<From, Half>) {
    return load_halves(from);
  } else if constexpr (std::is_same_v<From, BrainHalf>) {
    return as<Floats>(as<Words>(widen<std::uint16_t>(from)) << 16);
  } else {
    return __builtin_convertvector(widen<From>(from), Vector<To>);
  }
}

template <class From, class To>
FASTSHARD_INLINE To load_one(const std::byte* from) {
  if constexpr (is_half<From>) {
    const Shorts padded{load<std::uint16_t>(from)};
    return load_as<From, float>(reinterpret_cast<const std::byte*>(&padded))[0];
  } else if constexpr (std::is_same_v<From, bool>) {
    return load<std::uint8_t>(from) != 0;
  } else {
    return static_cast<To>(load<From>(from));
  }
}

// Calls `work(index)` for vectors that cover `count` elements. The last overlaps the one before.
template <std::int64_t lanes = float_lanes, class Work>
FASTSHARD_INLINE void for_vectors(std::int64_t count, const Work& work) {
  for (std::int64_t i = 0; i < count - lanes; i += lanes) work(i);
  work(count - lanes);
}

template <class From, int vectors>
FASTSHARD_INLINE void blend_vectors(const std::byte* const* rows, const float* weights, std::int64_t taps,
                                    std::int64_t count, float* target) {
  for_vectors<vectors * float_lanes>(count, [=](std::int64_t x) __attribute__((always_inline)) {
    const auto term = [=](std::int64_t tap, int i) {
      return weights[tap] * load_as<From, float>(rows[tap] + (x + i * float_lanes) * sizeof(From));
    };
    Floats sums[vectors];
#pragma GCC unroll 8
    for (int i = 0; i < vectors; ++i) sums[i] = term(0, i);
    for (std::int64_t tap = 1; tap < taps; ++tap) {
#pragma GCC unroll 8
      for (int i = 0; i < vectors; ++i) sums[i] += term(tap, i);
    }
#pragma GCC unroll 8
    for (int i = 0; i < vectors; ++i) store(target + x + i * float_lanes, sums[i]);
  });
}

template <class From>
void blend_kernel(const std::byte* const* rows, const float* weights, std::int64_t taps, std::int64_t count,
                  float* target) {
  constexpr int vectors = vector_bytes == 64 ? 4 : 8;
  if (count >= vectors * float_lanes) return blend_vectors<From, vectors>(rows, weights, taps, count, target);
  if (count >= float_lanes) return blend_vectors<From, 1>(rows, weights, taps, count, target);
  for (std::int64_t x = 0; x < count; ++x) {
    float sum = weights[0] * load_one<From, float>(rows[0] + x * sizeof(From));
    for (std::int64_t tap = 1; tap < taps; ++tap)
      sum += weights[tap] * load_one<From, float>(rows[tap] + x * sizeof(From));
    target[x] = sum;
  }
}

inline BlendKernel find_blend(DType from) {
  if (from == DType::uint8) return blend_kernel<std::uint8_t>;
  if (from == DType::uint16) return blend_kernel<std::uint16_t>;
  if (from == DType::int16) return blend_kernel<std::int16_t>;
  return from == DType::float32 ? blend_kernel<float> : nullptr;
}

}  // namespace
}  // namespace fastshard
