// The resampling kernels, compiled once per instruction set.
#include "fastshard/kernels/blend.hpp"
#include "fastshard/kernels/warp.hpp"

namespace fastshard {
namespace {

static_assert(resample_lanes % float_lanes == 0);

template <class From, class To>
void load_kernel(const std::byte* from, std::int64_t stride, std::int64_t count, std::byte* to) {
  if constexpr (std::is_same_v<From, To> || (sizeof(From) < 4 && sizeof(To) == 4)) {
    constexpr std::int64_t lanes = vector_bytes / sizeof(To);
    if (stride == sizeof(From) && count >= lanes) {
      return for_vectors<lanes>(count, [=](std::int64_t i) {
        store(to + i * sizeof(To), load_as<From, To>(from + i * sizeof(From)));
      });
    }
  }
  for (std::int64_t i = 0; i < count; ++i) store(to + i * sizeof(To), load_one<From, To>(from + i * stride));
}

template <class To>
LoadKernel load_into(DType from) {
  if constexpr (std::is_floating_point_v<To>) {
    if (from == DType::float16) return load_kernel<Half, To>;
    if (from == DType::bfloat16) return load_kernel<BrainHalf, To>;
    if (from == DType::float32) return load_kernel<float, To>;
    if (from == DType::float64) return load_kernel<double, To>;
    if (from == DType::uint64) return load_kernel<std::uint64_t, To>;
  }
  if (from == DType::int8) return load_kernel<std::int8_t, To>;
  if (from == DType::int16) return load_kernel<std::int16_t, To>;
  if (from == DType::uint16) return load_kernel<std::uint16_t, To>;
  if (from == DType::int32) return load_kernel<std::int32_t, To>;
  if (from == DType::uint32) return load_kernel<std::uint32_t, To>;
  if (from == DType::int64 || from == DType::uint64) return load_kernel<std::int64_t, To>;
  return from == DType::boolean ? load_kernel<bool, To> : load_kernel<std::uint8_t, To>;
}

LoadKernel find_load(DType from, DType to) {
  if (to == DType::float32) return load_into<float>(from);
  if (to == DType::float64) return load_into<double>(from);
  return to == DType::int32 ? load_into<std::int32_t>(from) : load_into<std::int64_t>(from);
}

void fill_kernel(float* values, std::int64_t count, const float* nodata, std::int64_t nodata_count,
                 float fill) {
  const auto filled = [=]<class Values>(Values value, Values with) {
    auto present = value == value;  // NOLINT(misc-redundant-expression)
    for (std::int64_t i = 0; i < nodata_count; ++i) present &= value != nodata[i];
    return present ? value : with;
  };
  if (count < float_lanes) {
    for (std::int64_t i = 0; i < count; ++i) values[i] = filled(values[i], fill);
    return;
  }
  for_vectors(count,
              [=](std::int64_t i) { store(values + i, filled(load<Floats>(values + i), splat(fill))); });
}

FASTSHARD_INLINE void store_fours(float* low, [[maybe_unused]] float* high, Floats values) {
#if defined(FASTSHARD_AVX2)
  store(low, _mm256_castps256_ps128(values));
  store(high, _mm256_extractf128_ps(values, 1));
#else
  store(low, values);
#endif
}

void interleave_kernel(const std::byte* const* four_rows, std::int64_t count, float* target) {
  const std::byte* const rows[4] = {four_rows[0], four_rows[1], four_rows[2], four_rows[3]};
  if (count < float_lanes) {
    for (std::int64_t i = 0; i < 4 * count; ++i) target[i] = load<float>(rows[i % 4] + i / 4 * sizeof(float));
    return;
  }
  for_vectors(count, [=](std::int64_t x) {
    Floats values[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) values[i] = load<Floats>(rows[i] + x * sizeof(float));
    transpose_pieces(values);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) store_fours(target + 4 * (x + i), target + 4 * (x + i + 4), values[i]);
  });
}

void transpose_kernel(const float* rows, std::int64_t pitch, std::int64_t count, float* target) {
  for (std::int64_t first = 0; first < resample_lanes; first += float_lanes) {
    for (std::int64_t x = 0; x < count; x += 4) {
      const float* const from = rows + first * pitch + x;
      Floats values[4];
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i)
        values[i] = load_fours(from + i * pitch, from + (i + float_lanes - 4) * pitch);
      transpose_pieces(values);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) store(target + (x + i) * resample_lanes + first, values[i]);
    }
  }
}

// With `counts`, outputs take only their own taps, lest one of weight 0 bring in a NaN.
template <int fixed_taps, bool counted>
FASTSHARD_INLINE void filter_columns_with(const ColumnFilter filter) {
  const std::int64_t taps = fixed_taps > 0 ? fixed_taps : filter.taps;
  const std::int64_t step = filter.pixel * resample_lanes;
  for (std::int64_t first = 0; first < resample_lanes; first += float_lanes) {
    for (std::int64_t x = 0; x < filter.count; x += 4) {
      Floats sums[4];
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const float* const from = filter.source + filter.first[x + i] * step + first;
        const float* const weights = filter.weights + (x + i) * taps;
        sums[i] = weights[0] * load<Floats>(from);
#pragma GCC unroll 4
        for (std::int64_t tap = 1; tap < (counted ? filter.counts[x + i] : taps); ++tap)
          sums[i] += weights[tap] * load<Floats>(from + tap * step);
      }
      if (filter.transposed) {
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) store(filter.target + (x + i) * filter.pitch + first, sums[i]);
        continue;
      }
      transpose_pieces(sums);
      float* const to = filter.target + first * filter.pitch + x;
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i)
        store_fours(to + i * filter.pitch, to + (i + float_lanes - 4) * filter.pitch, sums[i]);
    }
  }
}

void filter_columns(const ColumnFilter& filter) {
  if (filter.counts != nullptr) return filter_columns_with<0, true>(filter);
  if (filter.taps == 2) return filter_columns_with<2, false>(filter);
  if (filter.taps == 3) return filter_columns_with<3, false>(filter);
  if (filter.taps == 4) return filter_columns_with<4, false>(filter);
  filter_columns_with<0, false>(filter);
}

}  // namespace

extern constinit const ResampleKernels FASTSHARD_TABLE_OF(resample){
    find_load,          fill_kernel,  interleave_kernel, spans_kernel, {linear_kernel<2>, linear_kernel<3>},
    linear_four_kernel, find_nearest, find_vote,         find_blend,   transpose_kernel,
    filter_columns};

}  // namespace fastshard
