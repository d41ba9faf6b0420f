// Logarithms and exponentials of vectors. They use only operations that IEEE 754 rounds exactly, so that,
// unlike a C library's, they give the same bits everywhere.
#pragma once

#include "fastshard/kernels/simd.hpp"

// The symbol of a further table for this instruction set, such as value_avx2_kernels.
#define FASTSHARD_JOIN(kind, table) kind##_##table
#define FASTSHARD_EXPAND(kind, table) FASTSHARD_JOIN(kind, table)
#define FASTSHARD_TABLE_OF(kind) FASTSHARD_EXPAND(kind, FASTSHARD_TABLE)

namespace fastshard {
namespace {

template <class Real>
FASTSHARD_INLINE Vector<Real> splat(Real value) {
  return value - Vector<Real>{};  // Subtracting keeps the sign of a zero.
}

// Whether any lane of a comparison is true.
template <class Mask>
FASTSHARD_INLINE bool any_lane(Mask mask) {
#if defined(FASTSHARD_AVX512)
  return _mm512_movepi32_mask(as<__m512i>(mask)) != 0;
#elif defined(FASTSHARD_AVX2)
  return _mm256_movemask_ps(as<__m256>(mask)) != 0;
#elif defined(FASTSHARD_NEON)
  return vmaxvq_u32(as<uint32x4_t>(mask)) != 0;
#elif defined(__x86_64__)
  return _mm_movemask_ps(as<__m128>(mask)) != 0;
#else
  const auto halves = as<Vector<std::uint64_t>>(mask);
  return (halves[0] | halves[1]) != 0;
#endif
}

// NaN stays.
template <class Reals>
FASTSHARD_INLINE Reals clamped(Reals value, Reals low, Reals high) {
#if defined(FASTSHARD_WIDE)  // The instructions mean just what the lines below say, but GCC does not see it.
  if constexpr (sizeof(value[0]) == 4)
    return FASTSHARD_WIDE(min_ps)(high, FASTSHARD_WIDE(max_ps)(low, value));
#endif
  value = low > value ? low : value;
  return high < value ? high : value;
}

constexpr double ln2 = 0.693147180559945309417;

// log(x * 2^shift) for positive normal x. With x = m 2^e and m within a factor of sqrt(2) of 1,
// log(m) = 2 atanh(s) for s = (m - 1) / (m + 1), whose series converges quickly.
template <class Real>
FASTSHARD_INLINE Vector<Real> log_of_normal(Vector<Real> x, Vector<Real> shift) {
  using Reals = Vector<Real>;
  using Bits = Vector<Unsigned<sizeof(Real)>>;
  constexpr bool single = sizeof(Real) == 4;
  constexpr int digits = single ? 23 : 52;
  const auto root_half = as<Bits>(splat<Real>(0.707106781186547524401));
  const Bits from_root = as<Bits>(x) - root_half;
  const auto m = as<Reals>((from_root & ((Unsigned<sizeof(Real)>{1} << digits) - 1)) + root_half);
  Reals exponent;
  if constexpr (single) {
    exponent = __builtin_convertvector(as<Ints>(from_root) >> digits, Reals);
  } else {  // Most instruction sets cannot convert int64.
    const Bits biased = (from_root + as<Bits>(splat(1.0))) >> digits;
    exponent = as<Reals>(biased | as<Bits>(splat(0x1p52))) - (0x1p52 + 1023);
  }
  const Reals s = (m - 1) / (m + 1);
  const Reals square = s * s;
  constexpr int last = single ? 9 : 21;
  Reals series = splat<Real>(2.0 / last);
#pragma GCC unroll 10
  for (int term = last - 2; term >= 1; term -= 2) series = series * square + static_cast<Real>(2.0 / term);
  return (exponent + shift) * static_cast<Real>(ln2) + s * series;
}

// Within 4 units in the last place. Gives -inf for zero and for negative numbers, which a clip can catch.
template <class Real>
FASTSHARD_INLINE Vector<Real> logarithm(Vector<Real> x) {
  using Reals = Vector<Real>;
  constexpr Real smallest = sizeof(Real) == 4 ? 0x1p-126 : 0x1p-1022;
  constexpr Real infinity = __builtin_inf();
#if defined(FASTSHARD_AVX512)
  constexpr int all_but_positive_normal = 0xFF;
  const bool unusual = sizeof(Real) == 4
                           ? _mm512_fpclass_ps_mask(as<__m512>(x), all_but_positive_normal) != 0
                           : _mm512_fpclass_pd_mask(as<__m512d>(x), all_but_positive_normal) != 0;
#else
  const bool unusual = any_lane(~((x >= smallest) & (x < infinity)));
#endif
  if (!unusual) [[likely]]
    return log_of_normal<Real>(x, -Reals{});  // Adding -0 is no operation.
  const Reals factor = x < smallest ? splat<Real>(0x1p54) : splat<Real>(1);
  Reals result = log_of_normal<Real>(x * factor, x < smallest ? splat<Real>(-54) : Reals{});
  result = x > 0 ? result : splat<Real>(__builtin_nan(""));
  result = x <= 0 ? splat(-infinity) : result;
  return x == infinity ? x : result;
}

// sign(x) log(1 + |x|). The second term makes up for what 1 + |x| rounds away.
template <class Real>
FASTSHARD_INLINE Vector<Real> symmetric_logarithm(Vector<Real> x) {
  using Reals = Vector<Real>;
  using Bits = Vector<Unsigned<sizeof(Real)>>;
  const Bits sign = as<Bits>(x) & as<Bits>(-Reals{});
  const auto size = as<Reals>(as<Bits>(x) ^ sign);
  const Reals sum = size + 1;
  const Reals result = log_of_normal<Real>(sum, -Reals{}) + (size - (sum - 1)) / sum;
  return size < static_cast<Real>(__builtin_inf()) ? as<Reals>(as<Bits>(result) | sign) : x;
}

// Adding this to a float below 2^22 in size rounds it to a whole number, which is then in the low bits.
constexpr float rounder = 0x1.8p23F;

// e^x for x up to 0, and about 1e-38 for all x below -87.
FASTSHARD_INLINE Floats exponential(Floats x) {
  x = clamped(x, splat(-87.0F), Floats{});
  const Floats shifted = x * static_cast<float>(1 / ln2) + rounder;
  const Floats rest = x - (shifted - rounder) * static_cast<float>(ln2);
  constexpr float terms[] = {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F};
  Floats series = splat(1.0F / 720);
#pragma GCC unroll 6
  for (const float term : terms) series = series * rest + term;
  return series * as<Floats>((as<Words>(shifted) + 127) << 23);
}

FASTSHARD_INLINE Floats square_root(Floats x) {
#if defined(FASTSHARD_WIDE)
  return FASTSHARD_WIDE(sqrt_ps)(x);
#elif defined(FASTSHARD_NEON)
  return as<Floats>(vsqrtq_f32(as<float32x4_t>(x)));
#else
  for (int lane = 0; lane < float_lanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
#endif
}

}  // namespace
}  // namespace fastshard
