// Elements of any type, and arithmetic that gives the host's bits. It uses only operations that IEEE 754
// rounds exactly, and leaves no conversion to the hardware that a GPU and a CPU do differently.
#pragma once

#include <cmath>
#include <cstring>

#include "fastshard/cuda/kernels/tasks.hpp"

namespace fastshard::cuda {

using Family = Type::Family;

template <class To, class From>
To same_bits(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(static_cast<void*>(&result), static_cast<const void*>(&value), sizeof(From));
  return result;
}

inline Bits bits_of(float value) { return same_bits<std::uint32_t>(value); }
inline Bits bits_of(double value) { return same_bits<Bits>(value); }

template <class Real>
Real real_of(Bits bits) {
  if constexpr (sizeof(Real) == 4) {
    return same_bits<float>(static_cast<std::uint32_t>(bits));
  } else {
    return same_bits<double>(bits);
  }
}

template <class Real>
constexpr Bits sign_bit = Bits{1} << (8 * sizeof(Real) - 1);

template <class Real>
Real infinity() {
  return real_of<float>(0x7F800000);
}
template <class Real>
Real magnitude(Real value) {
  return real_of<Real>(bits_of(value) & ~sign_bit<Real>);
}
template <class Real>
bool is_nan(Real value) {
  return !(magnitude(value) <= infinity<Real>());
}
template <class Real>
bool is_finite(Real value) {
  return magnitude(value) < infinity<Real>();
}

template <class T>
T least(T first, T second) {
  return second < first ? second : first;
}
template <class T>
T most(T first, T second) {
  return first < second ? second : first;
}
// NaN stays.
template <class T>
T clipped(T value, T low, T high) {
  return least(most(value, low), high);
}

inline std::int64_t floor_to_whole(double value) {
  const auto cut = static_cast<std::int64_t>(value);
  return static_cast<double>(cut) > value ? cut - 1 : cut;
}

inline std::int64_t whole_in(Bits bits, Type type) {
  const int spare = 64 - 8 * type.size;
  const Bits high = bits << spare;
  if (type.family == Family::boolean) return high != 0 ? 1 : 0;
  return type.family == Family::signed_whole ? static_cast<std::int64_t>(high) >> spare
                                             : static_cast<std::int64_t>(high >> spare);
}

inline float from_half(std::uint32_t half) {
  const std::uint32_t exponent = half & 0x7C00;
  std::uint32_t size = ((half & 0x7FFF) << 13) + (112U << 23);
  if (exponent == 0x7C00) size += 112U << 23;
  if (exponent == 0) size = bits_of(real_of<float>(size + (1U << 23)) - 0x1p-14F);
  return real_of<float>(size | (half & 0x8000) << 16);
}

inline Bits to_half(float value) {
  const auto size = static_cast<std::uint32_t>(bits_of(magnitude(value)));
  std::uint32_t half = (size - (112U << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
  if (size < 0x38800000) half = bits_of(magnitude(value) + 0.5F) - 0x3F000000;  // The addition rounds.
  if (size >= 0x47800000) half = size > 0x7F800000 ? 0x7E00 : 0x7C00;
  return half | (bits_of(value) >> 16 & 0x8000);
}

// A GPU's NaN has all its low bits set, and rounding that up would give -0.
inline Bits to_brain_half(float value) {
  const auto bits = static_cast<std::uint32_t>(bits_of(value));
  return is_nan(value) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

template <class Real>
Real real_in(Bits bits, Type type) {
  if (type.family == Family::real) {
    if (type.size == 4) return real_of<float>(bits);
    return type.size == 8 ? static_cast<Real>(real_of<double>(bits)) : from_half(bits & 0xFFFF);
  }
  if (type.family == Family::brain) return real_of<float>(bits << 16);
  const std::int64_t whole = whole_in(bits, type);
  if (type.size < 4) return static_cast<Real>(static_cast<std::int32_t>(whole));
  return type.family == Family::signed_whole ? static_cast<Real>(whole)
                                             : static_cast<Real>(static_cast<Bits>(whole));
}

// By way of float32.
template <class Real>
Bits rounded(Real value, Type type) {
  if (type.size == 8) return bits_of(static_cast<double>(value));
  const auto single = static_cast<float>(value);
  if (type.size == 4) return bits_of(single);
  return type.family == Family::brain ? to_brain_half(single) : to_half(single);
}

inline Bits highest_of(Type type) {
  return ~Bits{0} >> (64 - 8 * type.size + (type.family == Family::signed_whole ? 1 : 0));
}

// The whole number of that sign and size, or the nearest that the type holds.
inline Bits saturated(bool negative, Bits size, Type type) {
  if (!negative) return least(size, highest_of(type));
  return type.family == Family::signed_whole ? 0 - least(size, highest_of(type) + 1) : 0;
}

inline Bits saturated(double value, Type type) {
  if (type.family == Family::boolean) return value != 0 ? 1 : 0;
  if (is_nan(value)) return 0;
  const double size = magnitude(value);
  return saturated(value < 0, size < 0x1p64 ? static_cast<Bits>(size) : ~Bits{0}, type);
}

// To the nearest int32, halves to even.
inline Bits nearest_whole(float value) {
  const float size = magnitude(value);
  if (is_nan(size)) return 0;
  const float whole = size < 0x1p23F ? size + 0x1p23F - 0x1p23F : size;
  const std::int64_t cut = static_cast<std::uint32_t>(least(whole, value < 0 ? 0x1p31F : 0x1.fffffep30F));
  return value < 0 ? -cut : cut;
}

constexpr double ln2 = 0.693147180559945309417;

// These three are those of kernels/elementary.hpp.
template <class Real>
Real log_of_normal(Real x, Real shift = -Real{0}) {
  constexpr int digits = sizeof(Real) == 4 ? 23 : 52;
  const Bits root_half = bits_of(static_cast<Real>(0.707106781186547524401));
  const Bits from_root = bits_of(x) - root_half;
  const Real m = real_of<Real>((from_root & ((Bits{1} << digits) - 1)) + root_half);
  const auto exponent = static_cast<std::int32_t>(static_cast<std::int64_t>(from_root) >> digits);
  const Real s = (m - 1) / (m + 1);
  constexpr int last = sizeof(Real) == 4 ? 9 : 21;
  auto series = static_cast<Real>(2.0 / last);
  for (int term = last - 2; term >= 1; term -= 2) series = series * (s * s) + static_cast<Real>(2.0 / term);
  return (static_cast<Real>(exponent) + shift) * static_cast<Real>(ln2) + s * series;
}

template <class Real>
Real logarithm(Real x, Op::Log log) {
  if (log == Op::Log::symmetric) {
    if (!is_finite(x)) return x;
    const Real sum = magnitude(x) + 1;
    const Real size = log_of_normal(sum) + (magnitude(x) - (sum - 1)) / sum;
    return real_of<Real>(bits_of(size) | (bits_of(x) & sign_bit<Real>));
  }
  if (x <= 0) return -infinity<Real>();
  if (!is_finite(x)) return x;
  const bool tiny = x < static_cast<Real>(sizeof(Real) == 4 ? 0x1p-126 : 0x1p-1022);
  const Real natural = log_of_normal<Real>(tiny ? x * Real{0x1p54} : x, tiny ? -54 : -Real{0});
  return log == Op::Log::db ? natural * static_cast<Real>(10 / 2.302585092994045684018) : natural;
}

inline float exponential(float x) {
  constexpr float rounder = 0x1.8p23F;
  x = clipped(x, -87.0F, 0.0F);
  const float shifted = x * static_cast<float>(1 / ln2) + rounder;
  const float rest = x - (shifted - rounder) * static_cast<float>(ln2);
  const float terms[] = {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F};
  float series = 1.0F / 720;
  for (const float term : terms) series = series * rest + term;
  return series * real_of<float>((bits_of(shifted) + 127) << 23);
}

}  // namespace fastshard::cuda
