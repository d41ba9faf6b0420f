// The value kernels, compiled once per instruction set.
#include "fastshard/kernels/color.hpp"
#include "fastshard/kernels/elementary.hpp"
#include "fastshard/kernels/value_kernels.hpp"
#include "fastshard/kernels/write_turned.hpp"

namespace fastshard {
namespace {

template <class Real, LogKind log, bool per_column>
class Transformer {
 public:
  explicit Transformer(const ConvertArgs& args)
      : table_(static_cast<const Real*>(args.parameters)), spacing_(args.spacing) {
    for (int at = 0; at < first_nodata_entry; ++at) same_[at] = table_[at * spacing_];
    nodata_count_ = static_cast<int>(same_[nodata_count_entry]);
    first_nodata_ = nodata_count_ > 0 ? table_[first_nodata_entry * spacing_] : __builtin_nan("");
  }

  FASTSHARD_INLINE Words operator()(const std::byte* from, std::int64_t column) const {
    auto value = load<Reals>(from);
    const Reals stored = value;
    const Reals fill = entry(fill_entry, column);
    value = stored == stored ? value : fill;  // NOLINT(misc-redundant-expression)
    value = stored == first_nodata_ ? fill : value;
    for (int i = 1; i < nodata_count_; ++i)
      value = stored == table_[(first_nodata_entry + i) * spacing_] ? fill : value;
    if constexpr (log == LogKind::plain) value = logarithm<Real>(value) * same_[factor_entry];
    if constexpr (log == LogKind::symmetric) value = symmetric_logarithm<Real>(value);
    value = clamped(value, entry(low_entry, column), entry(high_entry, column));
    return as<Words>((value - entry(mean_entry, column)) * entry(scale_entry, column));
  }

 private:
  using Reals = Vector<Real>;

  FASTSHARD_INLINE Reals entry(TransformEntry which, std::int64_t column) const {
    if constexpr (per_column) return load<Reals>(table_ + which * spacing_ + column);
    return splat(same_[which]);
  }

  const Real* table_;
  std::int64_t spacing_;
  Real same_[first_nodata_entry];
  Real first_nodata_;
  int nodata_count_;
};

template <class Real, LogKind log, bool per_column>
void transform_kernel(const ConvertArgs& args) {
  write_rows<Real, Real, sizeof(Real) == 4 && !per_column>(args, Transformer<Real, log, per_column>(args));
}

template <class Real, bool per_column>
ConvertKernel transform_with(LogKind log) {
  if (log == LogKind::plain) return transform_kernel<Real, LogKind::plain, per_column>;
  if (log == LogKind::symmetric) return transform_kernel<Real, LogKind::symmetric, per_column>;
  return transform_kernel<Real, LogKind::none, per_column>;
}

ConvertKernel find_transform(DType type, LogKind log, bool per_column) {
  if (type == DType::float32)
    return per_column ? transform_with<float, true>(log) : transform_with<float, false>(log);
  return per_column ? transform_with<double, true>(log) : transform_with<double, false>(log);
}

template <LogKind log>
void turn_transformed(const ConvertArgs& args) {
  write_turned_rows(args, Transformer<float, log, false>(args));
}

ConvertKernel find_turned_transform(ConvertKernel upright) {
  if (upright == transform_kernel<float, LogKind::none, false>) return turn_transformed<LogKind::none>;
  return upright == transform_kernel<float, LogKind::plain, false> ? turn_transformed<LogKind::plain>
                                                                   : nullptr;
}

void round_kernel(const ConvertArgs& args) {
  write_rows<float, std::int32_t, false>(args, [](const std::byte* from, std::int64_t) {
    const Floats value = clamped(load<Floats>(from), splat(-0x1p31F), splat(0x1.fffffep30F));
    const auto shift = as<Floats>((as<Words>(value) & 0x80000000) | as<Words>(splat(0x1p23F)));
    const auto size = as<Floats>(as<Words>(value) & 0x7FFFFFFF);
    const Floats whole = size < 0x1p23F ? value + shift - shift : (size >= 0x1p23F ? value : Floats{});
    return as<Words>(__builtin_convertvector(whole, Ints));
  });
}

// Jitter works in lines of 16 values whatever the vectors' width, so that sums are taken in one order.
constexpr std::int64_t line_floats = cache_line / sizeof(float);

// Calls `work(piece, index of its first value)` for pieces of `size` values. The last is padded with NaN.
template <std::int64_t size, class Float, class Work>
FASTSHARD_INLINE void for_pieces(Float* values, std::int64_t count, const Work& work) {
  float last[size];
  for (std::int64_t at = 0; at < count; at += size) {
    const std::int64_t left = count - at;
    if (left < size) {
      for (std::int64_t i = 0; i < size; ++i) last[i] = i < left ? values[at + i] : __builtin_nanf("");
    }
    __builtin_prefetch(values + at + 512);
    work(left < size ? last : values + at, at);
    if constexpr (!std::is_const_v<Float>) {
      if (left < size) __builtin_memcpy(values + at, last, left * sizeof(float));
    }
  }
}

FASTSHARD_INLINE auto is_finite(Floats value) {
  return as<Floats>(as<Words>(value) & 0x7FFFFFFF) < __builtin_inff();
}

void start_at_first_finite(const float* values, std::int64_t count, Summary& summary) {
  for (std::int64_t i = 0; i < count; ++i) {
    if (!__builtin_isfinite(values[i])) continue;
    summary.origin = summary.lowest = summary.highest = values[i];
    return;
  }
}

void widen_range(float lowest, float highest, Summary& summary) {
  // Adding 0 turns -0 into 0, or else the order of the lanes would choose between them.
  if (lowest <= summary.lowest) summary.lowest = lowest + 0.0F;
  if (highest >= summary.highest) summary.highest = highest + 0.0F;
}

void summarise(const float* values, std::int64_t count, Summary& summary) {
  if (summary.count == 0) start_at_first_finite(values, count, summary);
  constexpr std::int64_t block = 64 * line_floats;  // Short enough for sums in float32.
  const Floats origin = splat(summary.origin);
  Floats lowest = splat(summary.lowest);
  Floats highest = splat(summary.highest);
  double sums[line_floats] = {};
  double squares[line_floats] = {};
  for (std::int64_t start = 0; start < count; start += block) {
    Floats sum[vectors_per_line] = {};
    Floats square[vectors_per_line] = {};
    Ints finite{};
    for_pieces<line_floats>(values + start, smaller(block, count - start), [&](const float* line, auto) {
#pragma GCC unroll 4
      for (int i = 0; i < vectors_per_line; ++i) {
        const auto given = load<Floats>(line + i * float_lanes);
        const Floats value = is_finite(given) ? given : origin;
        finite = is_finite(given) ? finite + 1 : finite;
        lowest = value < lowest ? value : lowest;
        highest = value > highest ? value : highest;
        sum[i] += value - origin;
        square[i] += (value - origin) * (value - origin);
      }
    });
    for (int i = 0; i < line_floats; ++i) {
      sums[i] += sum[i / float_lanes][i % float_lanes];
      squares[i] += square[i / float_lanes][i % float_lanes];
    }
    int found = 0;
    for (int lane = 0; lane < float_lanes; ++lane) found += finite[lane];
    summary.count += found;
  }
  for (int i = 0; i < line_floats && summary.count > 0; ++i) {
    summary.sum += sums[i];
    summary.squares += squares[i];
    widen_range(lowest[i % float_lanes], highest[i % float_lanes], summary);
  }
}

void rescale(float* values, std::int64_t count, const Rescaling& rescaling) {
  for_pieces<float_lanes>(values, count, [by = rescaling](float* at, auto) {
    const Floats value = (load<Floats>(at) - by.centre) * by.factor + by.offset;
    store(at, clamped(value, splat(by.low), splat(by.high)));
  });
}

void raise(float* values, std::int64_t count, float low, float range, float exponent) {
  // Two short loops keep more vectors in flight than one long one.
  constexpr std::int64_t piece = 16 * line_floats;
  for_pieces<piece>(values, count, [=, inverse = 1 / range](float* at, auto) {
    Floats logs[piece / float_lanes];
    for (int i = 0; i < piece / float_lanes; ++i) {
      const Floats share = (load<Floats>(at + i * float_lanes) - low) * inverse;
      logs[i] = log_of_normal<float>(clamped(share, splat(0x1p-126F), splat(1.0F)), -Floats{}) * exponent;
    }
    for (int i = 0; i < piece / float_lanes; ++i) {
      const auto value = load<Floats>(at + i * float_lanes);
      const Floats power = value > low ? exponential(logs[i]) : Floats{};
      store(at + i * float_lanes, is_finite(value) ? power : value);
    }
  });
}

// MurmurHash3's finaliser.
FASTSHARD_INLINE Words scrambled(Words bits) {
  bits = (bits ^ (bits >> 16)) * 0x85EBCA6B;
  bits = (bits ^ (bits >> 13)) * 0xC2B2AE35;
  return bits ^ (bits >> 16);
}

// The Box-Muller transform of hashes of the key and the index. A pair of results serves two lines.
void add_noise(float* values, std::int64_t first, std::int64_t count, float deviation, std::uint64_t key) {
  Words lanes;
  for (int lane = 0; lane < float_lanes; ++lane) lanes[lane] = lane;
  for_pieces<2 * line_floats>(values, count, [=](float* lines, std::int64_t index) {
    index += first;
    for (int i = 0; i < line_floats; i += float_lanes) {
      const Words place = lanes + static_cast<std::uint32_t>(key + index + i);
      const Words first = scrambled(scrambled(place) ^ static_cast<std::uint32_t>(key >> 32));
      const Words second = scrambled(first + place);
      const Floats uniform = __builtin_convertvector(as<Ints>(first >> 1 | 1), Floats) * 0x1p-31F;
      const Floats radius = square_root(log_of_normal<float>(uniform, -Floats{}) * -2) * deviation;
      // An angle within 45 degrees of 0, whose double covers half the circle. One bit chooses the half.
      const Floats angle = __builtin_convertvector(as<Ints>(second), Floats) * (0.785398163F * 0x1p-31F);
      const Floats square = angle * angle;
      const Floats sine = angle * (1 + square * (-1.0F / 6 + square * (1.0F / 120 - square * (1.0F / 5040))));
      const Floats cosine = 1 + square * (-0.5F + square * (1.0F / 24 - square * (1.0F / 720)));
      const auto length = as<Floats>(as<Words>(radius) ^ second << 31);
      float* const below = lines + line_floats + i;
      store(lines + i, load<Floats>(lines + i) + length * (1 - 2 * sine * sine));
      store(below, load<Floats>(below) + length * (2 * sine * cosine));
    }
  });
}

}  // namespace

extern constinit const ValueKernels FASTSHARD_TABLE_OF(value){
    find_transform, find_turned_transform, round_kernel, summarise, rescale, raise, add_noise, recolor};

}  // namespace fastshard
