// The conversion kernels. Only target.cpp includes this.
#pragma once

#include <type_traits>

#include "fastshard/kernels/kernels.hpp"
#include "fastshard/kernels/simd.hpp"

namespace fastshard {
namespace {

constexpr int vectors_per_line = cache_line / vector_bytes;

FASTSHARD_INLINE void prefetch_some(Lookahead& ahead) {
  for (ahead.credit += ahead.rate; ahead.credit >= Lookahead::unit; ahead.credit -= Lookahead::unit) {
    if (ahead.next >= ahead.end) continue;

#pragma GCC unroll 4
    for (std::int64_t part = 0; part < Lookahead::parts; ++part) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): it may point outside any object.
      __builtin_prefetch(reinterpret_cast<const void*>(ahead.next + part * ahead.part_bytes), 0, 2);
    }
    ahead.next += cache_line;
  }
}

// Writes fewer than a line's bytes: a short row, or the ragged end of a streamed one.
template <class From, class To, class Make>
[[gnu::noinline]] void write_part(const Make& make, const std::byte* row, std::int64_t column,
                                  std::int64_t count, std::byte* to) {
  constexpr std::int64_t lanes = vector_bytes / sizeof(To);
  std::byte padded[cache_line / sizeof(To) * sizeof(From)] = {};
  Words line[vectors_per_line];
  __builtin_memcpy(padded, row + column * sizeof(From), count * sizeof(From));
  for (std::int64_t i = 0; i * lanes < count; ++i)
    line[i] = make(padded + i * lanes * sizeof(From), column + i * lanes);
  __builtin_memcpy(to + column * sizeof(To), line, count * sizeof(To));
}

// Writes whole cache lines. `make(source, column)` gives one vector of output.
template <class From, class To, class Make>
FASTSHARD_INLINE void write_lines(const ConvertArgs& args, const Make make) {
  constexpr std::int64_t per_line = cache_line / sizeof(To);
  constexpr std::int64_t lanes = vector_bytes / sizeof(To);
  const std::int64_t columns = args.columns;
  const bool stream = args.stream;
  Lookahead ahead = *args.lookahead;
  for (std::int64_t row = 0; row < args.rows; ++row) {
    const std::byte* from = args.source + row * args.row_stride;
    std::byte* to = args.target + row * columns * sizeof(To);
    std::int64_t first = 0;
    std::int64_t end = columns < per_line ? 0 : columns;
    if (stream) {
      first = smaller(columns, -reinterpret_cast<std::uintptr_t>(to) % cache_line / sizeof(To));
      end = columns - (columns - first) % per_line;
      if (first > 0) write_part<From, To>(make, from, 0, first, to);
    }
    for (std::int64_t next = first; next < end; next += per_line) {
      prefetch_some(ahead);
      const std::int64_t start = smaller(next, columns - per_line);  // The last line overlaps.
#pragma GCC unroll 2
      for (std::int64_t i = 0; i < vectors_per_line; ++i) {
        const std::int64_t column = start + i * lanes;
        const Words value = make(from + column * sizeof(From), column);
        stream ? store_past_caches(to + column * sizeof(To), value) : store(to + column * sizeof(To), value);
      }
    }
    if (end < columns) write_part<From, To>(make, from, end, columns - end, to);
  }
  args.lookahead->next = ahead.next;
  args.lookahead->credit = ahead.credit;
}

inline void copy_kernel(const ConvertArgs& args) {
  write_lines<std::byte, std::byte>(args,
                                    [](const std::byte* from, std::int64_t) { return load<Words>(from); });
}

template <class From, class To>
void wrap_kernel(const ConvertArgs& args) {
  write_lines<From, To>(args, [](const std::byte* from, std::int64_t) {
#if defined(FASTSHARD_AVX512)
    if constexpr (std::is_same_v<From, std::uint16_t> && sizeof(To) == 8) {  // Tokens.
      return as<Words>(_mm512_cvtepu16_epi64(load<__m128i>(from)));
    }
#endif
    To values[vector_bytes / sizeof(To)];
    for (std::size_t i = 0; i < vector_bytes / sizeof(To); ++i) {
      values[i] =
          static_cast<To>(load<From>(from + i * sizeof(From)));  // NOLINT(bugprone-signed-char-misuse)
    }
    return load<Words>(values);
  });
}

template <class From>
FASTSHARD_INLINE Floats load_floats(const std::byte* from) {
  if constexpr (std::is_same_v<From, float>) {
    return load<Floats>(from);
  } else if constexpr (std::is_same_v<From, Half>) {
    return load_halves(from);
  } else if constexpr (std::is_same_v<From, BrainHalf>) {
    return as<Floats>(as<Words>(widen<std::uint16_t>(from)) << 16);
  } else {
    return __builtin_convertvector(widen<From>(from), Floats);
  }
}

template <class From>
FASTSHARD_INLINE Vector<double> load_doubles(const std::byte* from) {
  constexpr int lanes = float_lanes / 2;
  if constexpr (sizeof(From) >= 4) {
    return __builtin_convertvector(load<Vector<From, lanes * sizeof(From)>>(from), Vector<double>);
  } else {
    std::byte padded[float_lanes * sizeof(From)] = {};
    __builtin_memcpy(padded, from, lanes * sizeof(From));
    const Floats values = load_floats<From>(padded);
    return __builtin_convertvector(load<Vector<float, vector_bytes / 2>>(&values), Vector<double>);
  }
}

template <class From, class To, bool per_column>
class Normaliser {
 public:
  explicit Normaliser(const ConvertArgs& args)
      : mean_(static_cast<const Real*>(args.parameters)),
        scale_(mean_ + args.spacing),
        fill_(scale_ + args.spacing),
        same_mean_(*mean_),
        same_scale_(*scale_),
        same_fill_(*fill_) {}

  FASTSHARD_INLINE Words operator()(const std::byte* from, std::int64_t column) const {
    if constexpr (std::is_same_v<To, double>) {
      return as<Words>(apply(load_doubles<From>(from), column));
    } else if constexpr (std::is_same_v<To, float>) {
      return as<Words>(floats(from, column));
    } else {
      const Floats first = floats(from, column);
      const Floats second = floats(from + float_lanes * sizeof(From), column + float_lanes);
      return std::is_same_v<To, Half> ? to_halves(first, second) : to_brain_halves(first, second);
    }
  }

 private:
  static constexpr bool in_double =
      sizeof(From) == 8 || sizeof(To) == 8 || (sizeof(From) == 4 && std::is_integral_v<From>);
  using Real = std::conditional_t<in_double, double, float>;
  using Reals = Vector<Real>;

  FASTSHARD_INLINE static Reals parameter(const Real* table, Real same, std::int64_t column) {
    if constexpr (per_column) return load<Reals>(table + column);
    return same - Reals{};  // Subtracting keeps the sign of a zero.
  }

  FASTSHARD_INLINE Reals apply(Reals value, std::int64_t column) const {
    if constexpr (!std::is_integral_v<From>) {
      value =
          value == value ? value : parameter(fill_, same_fill_, column);  // NOLINT(misc-redundant-expression)
    }
    return (value - parameter(mean_, same_mean_, column)) * parameter(scale_, same_scale_, column);
  }

  FASTSHARD_INLINE Floats floats(const std::byte* from, std::int64_t column) const {
    if constexpr (in_double) {
      using Narrow = Vector<float, vector_bytes / 2>;
      constexpr int lanes = float_lanes / 2;
      const Narrow low = __builtin_convertvector(apply(load_doubles<From>(from), column), Narrow);
      const Narrow high = __builtin_convertvector(
          apply(load_doubles<From>(from + lanes * sizeof(From)), column + lanes), Narrow);
      Floats both;
      for (int i = 0; i < lanes; ++i) both[i] = low[i];
      for (int i = 0; i < lanes; ++i) both[lanes + i] = high[i];
      return both;
    } else {
      return apply(load_floats<From>(from), column);
    }
  }

  const Real* mean_;
  const Real* scale_;
  const Real* fill_;
  Real same_mean_;
  Real same_scale_;
  Real same_fill_;
};

template <class From, class To, bool per_column>
void normalise_kernel(const ConvertArgs& args) {
  write_lines<From, To>(args, Normaliser<From, To, per_column>(args));
}

template <class To>
FASTSHARD_INLINE To saturated(double value) {
  if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else {
    using Unsigned = std::make_unsigned_t<To>;
    constexpr To highest = static_cast<Unsigned>(-1) >> (std::is_signed_v<To> ? 1 : 0);
    constexpr To lowest = std::is_signed_v<To> ? -highest - 1 : 0;
    if (value >= static_cast<double>(highest)) return highest;
    if (value > static_cast<double>(lowest)) return static_cast<To>(value);
    return __builtin_isnan(value) ? 0 : lowest;
  }
}

template <class To>
void saturate_kernel(const ConvertArgs& args) {
  constexpr std::int64_t piece = 512;
  double values[piece];
  ConvertArgs inner = args;
  inner.target = reinterpret_cast<std::byte*>(values);
  inner.rows = 1;
  inner.stream = false;
  for (std::int64_t row = 0; row < args.rows; ++row) {
    for (std::int64_t column = 0; column < args.columns; column += piece) {
      inner.source = args.source + row * args.row_stride + column * args.source_size;
      inner.columns = smaller(piece, args.columns - column);
      inner.parameters = static_cast<const double*>(args.parameters) + (args.spacing > 1 ? column : 0);
      args.to_double(inner);
      To* to = reinterpret_cast<To*>(args.target) + row * args.columns + column;
      for (std::int64_t i = 0; i < inner.columns; ++i) to[i] = saturated<To>(values[i]);
    }
  }
}

// Each calls `visit` with a value of the C++ type for `type`.
template <class Visit>
ConvertKernel with_integer(DType type, const Visit& visit) {
  switch (type) {
    case DType::int8:
      return visit(std::int8_t{});
    case DType::int16:
      return visit(std::int16_t{});
    case DType::int32:
      return visit(std::int32_t{});
    case DType::int64:
      return visit(std::int64_t{});
    case DType::uint16:
      return visit(std::uint16_t{});
    case DType::uint32:
      return visit(std::uint32_t{});
    case DType::uint64:
      return visit(std::uint64_t{});
    default:
      return visit(std::uint8_t{});
  }
}

template <class Visit>
ConvertKernel with_floating(DType type, const Visit& visit) {
  switch (type) {
    case DType::float16:
      return visit(Half{});
    case DType::bfloat16:
      return visit(BrainHalf{});
    case DType::float32:
      return visit(float{});
    default:
      return visit(double{});
  }
}

inline ConvertKernel find_normalise(DType from, DType to, bool per_column) {
  const auto with_source = [&]<class From>(From) {
    return with_floating(to, [&]<class To>(To) -> ConvertKernel {
      return per_column ? normalise_kernel<From, To, true> : normalise_kernel<From, To, false>;
    });
  };
  return from <= DType::uint64 ? with_integer(from, with_source) : with_floating(from, with_source);
}

inline ConvertKernel find_wrap(DType from, DType to) {
  return with_integer(from, [&]<class From>(From) -> ConvertKernel {
    if (to == DType::boolean) return wrap_kernel<std::make_unsigned_t<From>, bool>;
    return with_integer(
        to, []<class To>(To) -> ConvertKernel { return wrap_kernel<From, std::make_unsigned_t<To>>; });
  });
}

inline ConvertKernel find_saturate(DType to) {
  if (to == DType::boolean) return saturate_kernel<bool>;
  return with_integer(to, []<class To>(To) -> ConvertKernel { return saturate_kernel<To>; });
}

}  // namespace
}  // namespace fastshard
