// Normalises one channel of interleaved uint8 pixels. Only target.cpp includes this.
#pragma once

#include "fastshard/kernels/convert.hpp"

namespace fastshard {
namespace {

#ifdef FASTSHARD_WIDE
struct PixelScaler {
  explicit PixelScaler(const ConvertArgs& args)
      : mean(static_cast<const float*>(args.parameters)[0]),
        scale(static_cast<const float*>(args.parameters)[1]) {}

  FASTSHARD_INLINE Floats operator()(Words pixels) const {
    return (__builtin_convertvector(as<Ints>(pixels), Floats) - mean) * scale;
  }

  float mean;
  float scale;
};

// Leaves a bfloat16 in the high half of each lane. Ties to even take three operations more.
template <bool ties>
FASTSHARD_INLINE Words round_high_half(Floats value) {
  const auto bits = as<Words>(value);
  return ties ? bits + 0x7FFF + ((bits >> 16) & 1) : bits + 0x8000;
}

// Each 16-byte piece of a vector is loaded from where its four pixels lie, and shuffled into 32-bit lanes.
// The loads are spread evenly from the vector's first pixel to its last, so none reads outside the row.
template <class To, bool ties>
void deinterleave_pieces(const ConvertArgs& args) {
  const std::int64_t stride = args.column_stride;
  const std::int64_t first_load = stride < 0 ? 1 - shuffle_bytes : 0;
  const std::int64_t last_load = (float_lanes - 1) * stride + (stride < 0 ? 0 : 1 - shuffle_bytes);
  const std::int64_t load_stride = (last_load - first_load) / (float_lanes / 4 - 1);
  Words mask{};
  for (int lane = 0; lane < float_lanes; ++lane)
    mask[lane] = 0x80808000 | (lane * stride - first_load - lane / 4 * load_stride);
  const auto floats = [=, scaled = PixelScaler(args)](const std::byte* from) {
    return scaled(shuffle_pieces(load_pieces<Words>(from + first_load, load_stride), mask));
  };
  write_rows<Strided, To, true>(args, [=](const std::byte* from, std::int64_t) {
    if constexpr (std::is_same_v<To, float>) {
      return as<Words>(floats(from));
    } else if constexpr (std::is_same_v<To, Half>) {
      return to_halves(floats(from), floats(from + float_lanes * stride));
    } else {
      return as<Words>(
          rearrange<EveryOther<1>>(as<Shorts>(round_high_half<ties>(floats(from))),
                                   as<Shorts>(round_high_half<ties>(floats(from + float_lanes * stride)))));
    }
  });
}
#endif

#ifdef FASTSHARD_AVX512
// Two overlapping loads hold a whole line's pixels, if those are at most 4 bytes apart. For bfloat16 one
// vector takes the even pixels and one the odd, so that joining them crosses no lanes.
template <class To, bool ties>
void deinterleave_lines(const ConvertArgs& args) {
  constexpr bool alternate = std::is_same_v<To, BrainHalf>;
  const std::int64_t stride = args.column_stride;
  const std::int64_t last = (2 * float_lanes - 1) * stride;
  const std::int64_t low = smaller(last, 0);
  const std::int64_t high = last - low + 1 - vector_bytes;
  struct Picker {
    Words words;
    Words bytes;
  };
  const auto picker = [=](int half) {
    Picker made{};
    for (int lane = 0; lane < float_lanes; ++lane) {
      const std::int64_t at = (alternate ? 2 * lane + half : half * float_lanes + lane) * stride;
      const std::int64_t byte = at - low < vector_bytes ? at - low : vector_bytes + at - high;
      made.words[lane] = byte / 4;
      made.bytes[lane] = 0x80808000 | (lane % 4 * 4 + byte % 4);
    }
    return made;
  };
  write_rows<Strided, To, true>(args, [=, one = picker(0), other = picker(1), scaled = PixelScaler(args)](
                                          const std::byte* from, std::int64_t) {
    const auto first = load<__m512i>(from + low);
    const auto second = load<__m512i>(from + high);
    const auto floats = [&](const Picker& pick) {
      const __m512i words = _mm512_permutex2var_epi32(first, as<__m512i>(pick.words), second);
      return scaled(shuffle_pieces(as<Words>(words), pick.bytes));
    };
    if constexpr (alternate) {
      return round_high_half<ties>(floats(one)) >> 16 | (round_high_half<ties>(floats(other)) & 0xFFFF0000);
    } else {
      return to_halves(floats(one), floats(other));
    }
  });
}
#endif

inline ConvertKernel find_deinterleave([[maybe_unused]] DType to, [[maybe_unused]] std::int64_t stride,
                                       [[maybe_unused]] bool ties) {
#ifdef FASTSHARD_AVX512
  if (stride >= -4 && stride <= 4 && to == DType::float16) return deinterleave_lines<Half, true>;
  if (stride >= -4 && stride <= 4 && to == DType::bfloat16)
    return ties ? deinterleave_lines<BrainHalf, true> : deinterleave_lines<BrainHalf, false>;
#endif
#ifdef FASTSHARD_WIDE
  if (to == DType::float16) return deinterleave_pieces<Half, true>;
  if (to == DType::bfloat16)
    return ties ? deinterleave_pieces<BrainHalf, true> : deinterleave_pieces<BrainHalf, false>;
  if (to == DType::float32) return deinterleave_pieces<float, true>;
#endif
  return nullptr;
}

}  // namespace
}  // namespace fastshard
