// Vector operations for the instruction set that this file is compiled for. Only target.cpp includes it.
//
// Everything has internal linkage, and no standard library function is used: the linker would keep
// one copy of it, which might be the one with instructions that this CPU lacks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(FASTSHARD_NEON)
#include <arm_neon.h>
#endif

#define FASTSHARD_INLINE [[gnu::always_inline]] inline

namespace fastshard {
namespace {

#if defined(FASTSHARD_AVX512)
constexpr int vector_bytes = 64;
#elif defined(FASTSHARD_AVX2)
constexpr int vector_bytes = 32;
#else
constexpr int vector_bytes = 16;
#endif

template <class T, int bytes>
struct VectorOf {
  using Type [[gnu::vector_size(bytes)]] = T;
};
template <class T, int bytes = vector_bytes>
using Vector = typename VectorOf<T, bytes>::Type;

using Floats = Vector<float>;
using Words = Vector<std::uint32_t>;
using Ints = Vector<std::int32_t>;
using Shorts = Vector<std::uint16_t>;
using Bytes16 = Vector<std::uint8_t, 16>;
constexpr int float_lanes = vector_bytes / 4;

struct Half {
  std::uint16_t bits;
};
struct BrainHalf {
  std::uint16_t bits;
};

template <class V>
FASTSHARD_INLINE V load(const void* from) {
  V value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class V>
FASTSHARD_INLINE void store(void* to, V value) {
  __builtin_memcpy(to, &value, sizeof value);
}

template <class To, class From>
FASTSHARD_INLINE To as(From value) {
  static_assert(sizeof(To) == sizeof(From));
  return load<To>(&value);
}

FASTSHARD_INLINE std::int64_t smaller(std::int64_t a, std::int64_t b) { return a < b ? a : b; }

template <class Pattern, class V, std::size_t... lane>
FASTSHARD_INLINE V rearrange(V a, V b, std::index_sequence<lane...> /*lanes*/) {
#if defined(__clang__) || __GNUC__ >= 12
  return __builtin_shufflevector(a, b, Pattern::source(lane, sizeof...(lane))...);
#else
  return __builtin_shuffle(a, b, V{Pattern::source(lane, sizeof...(lane))...});
#endif
}

// Lane i of the result is lane Pattern::source(i, lanes) of a and b joined.
template <class Pattern, class V>
FASTSHARD_INLINE V rearrange(V a, V b) {
  return rearrange<Pattern>(a, b, std::make_index_sequence<sizeof(V) / sizeof(a[0])>());
}

template <int first>
struct EveryOther {
  static consteval int source(int lane, int /*lanes*/) { return 2 * lane + first; }
};

// One vector from 16-byte pieces that lie `stride` apart.
template <class V>
FASTSHARD_INLINE V load_pieces(const std::byte* from, [[maybe_unused]] std::int64_t stride) {
#if defined(FASTSHARD_AVX512)
  if constexpr (sizeof(V) == 64) {
    __m512i all = _mm512_broadcast_i32x4(load<__m128i>(from));
    all = _mm512_mask_broadcast_i32x4(all, 0x00F0, load<__m128i>(from + stride));
    all = _mm512_mask_broadcast_i32x4(all, 0x0F00, load<__m128i>(from + 2 * stride));
    return as<V>(_mm512_mask_broadcast_i32x4(all, 0xF000, load<__m128i>(from + 3 * stride)));
  }
#endif
#if defined(FASTSHARD_AVX512) || defined(FASTSHARD_AVX2)
  if constexpr (sizeof(V) == 32) {
    return as<V>(_mm256_inserti128_si256(_mm256_castsi128_si256(load<__m128i>(from)),
                                         load<__m128i>(from + stride), 1));
  }
#endif
  return load<V>(from);
}

FASTSHARD_INLINE void store_past_caches(void* to, Words value) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || !defined(__x86_64__)
  store(to, value);  // Sanitizers cannot see streaming stores. Arm cores stream whole lines unasked.
#elif defined(FASTSHARD_AVX512)
  _mm512_stream_si512(static_cast<__m512i*>(to), as<__m512i>(value));
#elif defined(FASTSHARD_AVX2)
  _mm256_stream_si256(static_cast<__m256i*>(to), as<__m256i>(value));
#else
  _mm_stream_si128(static_cast<__m128i*>(to), as<__m128i>(value));
#endif
}

inline void fence_streamed_stores() {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

#if defined(FASTSHARD_AVX512) || defined(FASTSHARD_AVX2)
#define FASTSHARD_BYTE_SHUFFLE
FASTSHARD_INLINE Bytes16 shuffle16(Bytes16 bytes, Bytes16 mask) {
  return as<Bytes16>(_mm_shuffle_epi8(as<__m128i>(bytes), as<__m128i>(mask)));
}
#elif defined(FASTSHARD_NEON)
#define FASTSHARD_BYTE_SHUFFLE
FASTSHARD_INLINE Bytes16 shuffle16(Bytes16 bytes, Bytes16 mask) {
  return as<Bytes16>(vqtbl1q_u8(as<uint8x16_t>(bytes), as<uint8x16_t>(mask)));
}
#endif

// One- and two-byte integers as 32-bit lanes. GCC 12 makes scalar code of __builtin_convertvector here.
template <class T>
FASTSHARD_INLINE Ints widen(const std::byte* from) {
  [[maybe_unused]] constexpr bool is_signed = T(-1) < 0;
#if defined(FASTSHARD_AVX512)
  if constexpr (sizeof(T) == 1) {
    return as<Ints>(is_signed ? _mm512_cvtepi8_epi32(load<__m128i>(from))
                              : _mm512_cvtepu8_epi32(load<__m128i>(from)));
  } else {
    return as<Ints>(is_signed ? _mm512_cvtepi16_epi32(load<__m256i>(from))
                              : _mm512_cvtepu16_epi32(load<__m256i>(from)));
  }
#elif defined(FASTSHARD_AVX2)
  if constexpr (sizeof(T) == 1) {
    const __m128i bytes = _mm_cvtsi64_si128(load<std::int64_t>(from));
    return as<Ints>(is_signed ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
  } else {
    return as<Ints>(is_signed ? _mm256_cvtepi16_epi32(load<__m128i>(from))
                              : _mm256_cvtepu16_epi32(load<__m128i>(from)));
  }
#elif defined(FASTSHARD_NEON)
  if constexpr (sizeof(T) == 1) {
    const uint32x2_t bytes = vdup_n_u32(load<std::uint32_t>(from));
    return is_signed ? as<Ints>(vmovl_s16(vget_low_s16(vmovl_s8(as<int8x8_t>(bytes)))))
                     : as<Ints>(vmovl_u16(vget_low_u16(vmovl_u8(as<uint8x8_t>(bytes)))));
  } else {
    return is_signed ? as<Ints>(vmovl_s16(load<int16x4_t>(from)))
                     : as<Ints>(vmovl_u16(load<uint16x4_t>(from)));
  }
#else
  return __builtin_convertvector(load<Vector<T, float_lanes * sizeof(T)>>(from), Ints);
#endif
}

FASTSHARD_INLINE Floats load_halves(const std::byte* from) {
#if defined(FASTSHARD_AVX512)
  return _mm512_cvtph_ps(load<__m256i>(from));
#elif defined(FASTSHARD_AVX2)
  return _mm256_cvtph_ps(load<__m128i>(from));
#elif defined(FASTSHARD_NEON)
  return as<Floats>(vcvt_f32_f16(load<float16x4_t>(from)));
#else
  const auto half = as<Words>(widen<std::uint16_t>(from));
  const Words exponent = half & 0x7C00;
  const Words normal = ((half & 0x7FFF) << 13) + (112U << 23);
  const auto tiny = as<Words>(as<Floats>(normal + (1U << 23)) - 0x1p-14F);
  const Words magnitude = exponent == 0x7C00 ? normal + (112U << 23) : (exponent == 0 ? tiny : normal);
  return as<Floats>(magnitude | (half & 0x8000) << 16);
#endif
}

// Two vectors of floats as one of float16, rounded to nearest even.
FASTSHARD_INLINE Words to_halves(Floats first, Floats second) {
#if defined(FASTSHARD_AVX512)
  return as<Words>(
      _mm512_inserti64x4(_mm512_castsi256_si512(_mm512_cvtps_ph(first, 0)), _mm512_cvtps_ph(second, 0), 1));
#elif defined(FASTSHARD_AVX2)
  return as<Words>(_mm256_set_m128i(_mm256_cvtps_ph(second, 0), _mm256_cvtps_ph(first, 0)));
#elif defined(FASTSHARD_NEON)
  return as<Words>(vcvt_high_f16_f32(vcvt_f16_f32(as<float32x4_t>(first)), as<float32x4_t>(second)));
#else
  const auto round = [](Floats value) {
    const Words magnitude = as<Words>(value) & 0x7FFFFFFF;
    const Words tiny =
        as<Words>(as<Floats>(magnitude) + 0.5F) - 0x3F000000;  // The addition does the rounding.
    const Words normal = (magnitude - (112U << 23) + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
    const Words special = magnitude > 0x7F800000 ? 0x7E00 | ((magnitude >> 13) & 0x3FF) : Words{} + 0x7C00;
    const Words half = magnitude >= 0x47800000 ? special : (magnitude < 0x38800000 ? tiny : normal);
    return as<Shorts>(half | ((as<Words>(value) >> 16) & 0x8000));
  };
  return as<Words>(rearrange<EveryOther<0>>(round(first), round(second)));
#endif
}

// The same for bfloat16. Any NaN here is the fill value, whose low bits are clear, so it needs no care.
FASTSHARD_INLINE Words to_brain_halves(Floats first, Floats second) {
  const auto round = [](Floats value) {
    return as<Shorts>(as<Words>(value) + 0x7FFF + ((as<Words>(value) >> 16) & 1));
  };
  return as<Words>(rearrange<EveryOther<1>>(round(first), round(second)));
}

}  // namespace
}  // namespace fastshard
