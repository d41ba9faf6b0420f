// The conversion kernels. Only target.cpp includes this.
#pragma once

#include <type_traits>

#include "fastshard/kernels/kernels.hpp"
#include "fastshard/kernels/simd.hpp"
#include "fastshard/kernels/write_rows.hpp"
#include "fastshard/kernels/write_turned.hpp"

namespace fastshard {
namespace {

inline void copy_kernel(const ConvertArgs& args) {
  write_rows<std::uint8_t, std::uint8_t, true>(
      args, [](const std::byte* from, std::int64_t) { return load<Words>(from); });
}

// One vector of integers in lanes of `size` bytes. With `as_truth`, each is 0 or 1.
template <class From, int size, bool as_truth>
FASTSHARD_INLINE Words wrapped(const std::byte* from) {
  if constexpr (sizeof(From) < size) {
    return widen_to<From, size>(from);
  } else if constexpr (sizeof(From) == size) {
    const auto value = load<Vector<From>>(from);
    return as_truth ? as<Words>((value != 0) & 1) : as<Words>(value);
  } else {
    using Lanes = Vector<Unsigned<size>>;
    constexpr std::int64_t half = vector_bytes / (2 * size) * sizeof(From);
    return as<Words>(rearrange<EveryOther<0>>(as<Lanes>(wrapped<From, 2 * size, as_truth>(from)),
                                              as<Lanes>(wrapped<From, 2 * size, as_truth>(from + half))));
  }
}

template <class From, class To>
void wrap_kernel(const ConvertArgs& args) {
  constexpr bool widens_tokens = sizeof(To) == 8 && (sizeof(From) == 2 || sizeof(From) == 4);
  write_rows<From, To, std::is_same_v<From, To> || widens_tokens, widens_tokens>(
      args, [](const std::byte* from, std::int64_t) {
        return wrapped<From, sizeof(To), std::is_same_v<To, bool>>(from);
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
    constexpr int bytes = lanes * sizeof(From);
    Vector<std::uint64_t, (bytes > 8 ? 32 : 16)> padded{load<Unsigned<(bytes > 8 ? 8 : bytes)>>(from)};
    if constexpr (bytes > 8) padded[1] = load<std::uint64_t>(from + 8);
    const Floats values = load_floats<From>(reinterpret_cast<const std::byte*>(&padded));
    return __builtin_convertvector(load<Vector<float, vector_bytes / 2>>(&values), Vector<double>);
  }
}

template <class To>
FASTSHARD_INLINE Words to_narrow(Floats first, Floats second) {
  return std::is_same_v<To, Half> ? to_halves(first, second) : to_brain_halves(first, second);
}

template <class From, class To, bool per_column, bool fills>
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
      return to_narrow<To>(floats(from, column),
                           floats(from + float_lanes * sizeof(From), column + float_lanes));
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
    if constexpr (fills) {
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

template <class From, class To, bool per_column, bool fills>
void normalise_kernel(const ConvertArgs& args) {
  constexpr bool common_source = std::is_same_v<From, float> || std::is_same_v<From, Half> ||
                                 std::is_same_v<From, std::uint8_t> ||
                                 (sizeof(From) == 2 && std::is_integral_v<From>);
  constexpr bool common = common_source && (per_column ? std::is_same_v<To, float> : sizeof(To) < 8);
  write_rows<From, To, common>(args, Normaliser<From, To, per_column, fills>(args));
}

template <class To>
FASTSHARD_INLINE To saturated(double value) {
  if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else {
    constexpr To highest = static_cast<Unsigned<sizeof(To)>>(-1) >> (std::is_signed_v<To> ? 1 : 0);
    constexpr To lowest = std::is_signed_v<To> ? -highest - 1 : 0;
    if (value >= static_cast<double>(highest)) return highest;
    if (value > static_cast<double>(lowest)) return static_cast<To>(value);
    return __builtin_isnan(value) ? 0 : lowest;
  }
}

// Few instruction sets convert doubles to any integers but int32. False if a value needs more than those.
template <class To>
FASTSHARD_INLINE bool saturate_by_int32(const double* values, std::int32_t* results, std::int64_t count) {
  using Doubles = Vector<double>;
  constexpr std::int64_t lanes = float_lanes / 2;
  constexpr bool fits = sizeof(To) < 4 || std::is_same_v<To, std::int32_t>;
  const Doubles lowest = Doubles{} + static_cast<double>(saturated<To>(-0x1p31));
  const Doubles highest = Doubles{} + static_cast<double>(saturated<To>(0x1p31 - 1));
  Vector<std::int64_t> beyond{};
  for (std::int64_t i = 0; i < count; i += lanes) {
    auto value = load<Doubles>(values + i);
    if constexpr (std::is_same_v<To, bool>) value = value != 0 ? highest : Doubles{};
    value = value == value ? value : Doubles{};  // NOLINT(misc-redundant-expression)
    if constexpr (!fits) beyond |= (value < -0x1p31) | (value > highest);
    if constexpr (!std::is_same_v<To, bool>)
      value = value < lowest ? lowest : (value > highest ? highest : value);
    store(results + i, __builtin_convertvector(value, Vector<std::int32_t, vector_bytes / 2>));
  }
  for (std::int64_t lane = 0; lane < lanes; ++lane) {
    if (beyond[lane] != 0) return false;
  }
  return true;
}

FASTSHARD_INLINE bool has_nan(const double* values, std::int64_t count) {
  constexpr std::int64_t lanes = float_lanes / 2;
  Vector<std::int64_t> found{};
  for (std::int64_t i = 0; i < count; i += lanes) {
    const auto value = load<Vector<double>>(values + i);
    found |= value != value;  // NOLINT(misc-redundant-expression)
  }
  std::int64_t any = 0;
  for (std::int64_t lane = 0; lane < lanes; ++lane) any |= found[lane];
  return any != 0;
}

template <class To>
void saturate_kernel(const ConvertArgs& args) {
  constexpr std::int64_t piece = 512;
  double values[piece + float_lanes];
  std::int32_t integers[piece];
  Lookahead nothing;
  ConvertArgs first = args;
  first.target = reinterpret_cast<std::byte*>(values);
  first.rows = 1;
  first.seam = nullptr;
  ConvertArgs second = args;
  second.source = reinterpret_cast<const std::byte*>(integers);
  second.column_stride = sizeof(std::int32_t);
  second.rows = 1;
  second.lookahead = &nothing;
  for (std::int64_t row = 0; row < args.rows; ++row) {
    for (std::int64_t column = 0; column < args.columns; column += piece) {
      const std::int64_t count = smaller(piece, args.columns - column);
      first.source = args.source + row * args.row_stride + column * args.column_stride;
      first.columns = second.columns = count;
      first.parameters = static_cast<const double*>(args.parameters) + (args.spacing > 1 ? column : 0);
      args.to_double(first);
      store(values + count, Vector<double>{});
      if (args.nan_error != nullptr && has_nan(values, count)) refuse_nan(args.nan_error);
      second.target = args.target + (row * args.columns + column) * sizeof(To);
      if (saturate_by_int32<To>(values, integers, count)) {
        wrap_kernel<std::conditional_t<sizeof(To) == 8, std::int32_t, std::uint32_t>, Unsigned<sizeof(To)>>(
            second);
      } else {
        for (std::int64_t i = 0; i < count; ++i)
          store(second.target + i * sizeof(To), saturated<To>(values[i]));
      }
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

inline ConvertKernel find_normalise(DType from, DType to, bool per_column, bool fills) {
  const auto with_source = [&]<class From>(From) {
    return with_floating(to, [&]<class To>(To) -> ConvertKernel {
      constexpr bool has_nan = !std::is_integral_v<From>;
      // Rounding to bfloat16 could turn a stored NaN into a number, so there it is always replaced.
      constexpr bool can_spare = (std::is_same_v<From, float> || std::is_same_v<From, Half>) &&
                                 (std::is_same_v<To, float> || std::is_same_v<To, Half>);
      if constexpr (can_spare) {
        if (!fills)
          return per_column ? normalise_kernel<From, To, true, false>
                            : normalise_kernel<From, To, false, false>;
      }
      return per_column ? normalise_kernel<From, To, true, has_nan>
                        : normalise_kernel<From, To, false, has_nan>;
    });
  };
  return from <= DType::uint64 ? with_integer(from, with_source) : with_floating(from, with_source);
}

inline void turn_copy(const ConvertArgs& args) {
  write_turned_rows(args, [](const std::byte* from, std::int64_t) { return load<Words>(from); });
}

template <bool fills>
void turn_floats(const ConvertArgs& args) {
  write_turned_rows(args, Normaliser<float, float, false, fills>(args));
}

inline ConvertKernel find_turn(ConvertKernel upright) {
  if (upright == copy_kernel) return turn_copy;
  if (upright == normalise_kernel<float, float, false, false>) return turn_floats<false>;
  return upright == normalise_kernel<float, float, false, true> ? turn_floats<true> : nullptr;
}

inline ConvertKernel find_wrap(DType from, DType to) {
  return with_integer(from, [&]<class From>(From) -> ConvertKernel {
    if (to == DType::boolean) return wrap_kernel<std::make_unsigned_t<From>, bool>;
    return with_integer(to, []<class To>(To) -> ConvertKernel {
      // The sign matters only in widening.
      return wrap_kernel<std::conditional_t<(sizeof(From) < sizeof(To)), From, Unsigned<sizeof(From)>>,
                         Unsigned<sizeof(To)>>;
    });
  });
}

inline ConvertKernel find_saturate(DType to) {
  if (to == DType::boolean) return saturate_kernel<bool>;
  return with_integer(to, []<class To>(To) -> ConvertKernel { return saturate_kernel<To>; });
}

}  // namespace
}  // namespace fastshard
