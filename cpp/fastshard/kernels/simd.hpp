// Vector operations for the instruction set that this file is compiled for. Only target.cpp includes it.
//
// Everything has internal linkage, and no standard library function is used: the linker would keep
// one copy of it, which might be the one with instructions that this CPU lacks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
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

// Interleaves the first or second halves of each 16-byte piece of two vectors.
template <int per_piece, int half>
struct Zipped {
  static consteval int source(int lane, int lanes) {
    const int within = lane % per_piece;
    return lane - within + half * per_piece / 2 + within / 2 + (within % 2) * lanes;
  }
};

struct Reversed {
  static consteval int source(int lane, int lanes) { return lanes - 1 - lane; }
};

template <int per_piece>
struct ReversedInPieces {
  static consteval int source(int lane, int /*lanes*/) { return lane ^ (per_piece - 1); }
};

template <class T, int bytes>
FASTSHARD_INLINE Vector<T, bytes> reversed(Vector<T, bytes> value) {
  if constexpr (sizeof(T) >= 4 || bytes == 16) {
    return rearrange<Reversed>(value, value);
  } else {  // Small elements cannot cross 16-byte pieces in one instruction.
    const auto pairs =
        as<Vector<std::uint64_t, bytes>>(rearrange<ReversedInPieces<8 / sizeof(T)>>(value, value));
    return as<Vector<T, bytes>>(rearrange<Reversed>(pairs, pairs));
  }
}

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

template <int bytes>
using Unsigned =
    std::conditional_t<bytes == 1, std::uint8_t,
                       std::conditional_t<bytes == 2, std::uint16_t,
                                          std::conditional_t<bytes == 4, std::uint32_t, std::uint64_t>>>;

// The narrowest register that holds `bytes`, with no more than those read.
template <int bytes>
FASTSHARD_INLINE auto load_low(const std::byte* from) {
  if constexpr (bytes >= 16) {
    return load<Vector<long long, bytes>>(from);
  } else {
    return Vector<long long, 16>{static_cast<long long>(load<Unsigned<bytes>>(from)), 0};
  }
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

#if defined(FASTSHARD_AVX512) || defined(FASTSHARD_AVX2)
#ifdef FASTSHARD_AVX512
#define FASTSHARD_WIDE(name) _mm512_##name
#else
#define FASTSHARD_WIDE(name) _mm256_##name
#endif
FASTSHARD_INLINE Words shuffle_pieces(Words bytes, Words mask) {
  return as<Words>(FASTSHARD_WIDE(shuffle_epi8)(as<Vector<long long>>(bytes), as<Vector<long long>>(mask)));
}

// Integers in lanes of `size` bytes. GCC 12 makes scalar code of __builtin_convertvector here.
template <class T, int size>
FASTSHARD_INLINE Words widen_to(const std::byte* from) {
  const auto low = load_low<vector_bytes / size * sizeof(T)>(from);
#define FASTSHARD_WIDEN(from_bits, to_bits)                                                        \
  if constexpr (8 * sizeof(T) == (from_bits) && 8 * size == (to_bits)) {                           \
    return as<Words>(std::is_signed_v<T> ? FASTSHARD_WIDE(cvtepi##from_bits##_epi##to_bits)(low)   \
                                         : FASTSHARD_WIDE(cvtepu##from_bits##_epi##to_bits)(low)); \
  }
  FASTSHARD_WIDEN(8, 16)
  FASTSHARD_WIDEN(8, 32)
  FASTSHARD_WIDEN(8, 64)
  FASTSHARD_WIDEN(16, 32)
  FASTSHARD_WIDEN(16, 64)
  FASTSHARD_WIDEN(32, 64)
}
#else
// Doubles the width of the low lanes until it is `size`.
template <int width, int size, bool is_signed>
FASTSHARD_INLINE Words extend(Words bits) {
  if constexpr (width == size) {
    return bits;
  } else {
    using Lanes = Vector<std::make_signed_t<Unsigned<width>>>;
    const auto low = as<Lanes>(bits);
    const Lanes high = is_signed ? as<Lanes>(low < 0) : Lanes{};
    return extend<2 * width, size, is_signed>(as<Words>(rearrange<Zipped<16 / width, 0>>(low, high)));
  }
}

template <class T, int size>
FASTSHARD_INLINE Words widen_to(const std::byte* from) {
  return extend<sizeof(T), size, std::is_signed_v<T>>(
      as<Words>(load_low<vector_bytes / size * sizeof(T)>(from)));
}
#endif

template <class T>
FASTSHARD_INLINE Ints widen(const std::byte* from) {
  return as<Ints>(widen_to<T, 4>(from));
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
