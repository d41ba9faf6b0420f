// Values are summed as distances from a pivot near their mean, in double precision and a few thousand at a
// time, and each such run is then merged in. Unlike Welford's update, this needs no division per value.
#include "fastshard/prepare/moments.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <string_view>

#include "fastshard/kernels/dispatch.hpp"

namespace fastshard {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr std::size_t lanes = 8;  // The same for every instruction set, which fixes the order of additions.
constexpr std::size_t most_steps = 2048;

template <class T>
using PerLane = std::array<T, lanes>;

struct Sums {
  PerLane<double> pivot, count, sum, squares, min, max;
};

// `steps` groups of `lanes` values, `stride` apart.
template <class T>
struct Strip {
  const T* values;
  std::size_t steps;
  std::size_t stride;
};

using Doubles2 = double __attribute__((vector_size(16)));
using Doubles4 = double __attribute__((vector_size(32)));

template <class Vector, bool skip, class T>
[[gnu::always_inline]] inline void sum_lanes(Strip<T> strip, double nodata, Sums& sums) {
  constexpr std::size_t width = sizeof(Vector) / sizeof(double);
  struct Half {
    Vector pivot{}, count{}, sum{}, squares{}, min = Vector{} + infinity, max = Vector{} - infinity;
  };
  // Two vectors at a time fill the registers, and hide the latency of an addition.
  for (std::size_t first = 0; first < lanes; first += 2 * width) {
    const auto add = [nodata](Half& half, const T* at) __attribute__((always_inline)) {
      Vector value{};
      if constexpr (width == 2) {
        value = Vector{at[0], at[1]};
      } else {
        value = Vector{at[0], at[1], at[2], at[3]};
      }
      Vector distance = value - half.pivot;
      if constexpr (skip) {
        value = value == nodata ? Vector{} + std::numeric_limits<double>::quiet_NaN() : value;
        const auto valid = value == value;  // NOLINT(misc-redundant-expression)
        distance = valid ? distance : Vector{};
        half.count += valid ? Vector{} + 1 : Vector{};
      }
      half.min = value < half.min ? value : half.min;
      half.max = value > half.max ? value : half.max;
      half.sum += distance;
      half.squares += distance * distance;
    };
    Half low;
    Half high;
    __builtin_memcpy(&low.pivot, &sums.pivot[first], sizeof(Vector));
    __builtin_memcpy(&high.pivot, &sums.pivot[first + width], sizeof(Vector));
    for (std::size_t step = 0; step < strip.steps; ++step) {
      add(low, strip.values + step * strip.stride + first);
      add(high, strip.values + step * strip.stride + first + width);
    }
    const auto store = [first](PerLane<double>& out, const Vector& left, const Vector& right)
                           __attribute__((always_inline)) {
                             __builtin_memcpy(&out[first], &left, sizeof left);
                             __builtin_memcpy(&out[first + width], &right, sizeof right);
                           };
    store(sums.count, low.count, high.count);
    store(sums.sum, low.sum, high.sum);
    store(sums.squares, low.squares, high.squares);
    store(sums.min, low.min, high.min);
    store(sums.max, low.max, high.max);
  }
  if constexpr (!skip) sums.count.fill(static_cast<double>(strip.steps));
}

#ifdef __x86_64__
template <bool skip, class T>
[[gnu::target("avx2")]] void sum_lanes_avx2(Strip<T> strip, double nodata, Sums& sums) {
  sum_lanes<Doubles4, skip>(strip, nodata, sums);
}
#endif

Moments moments_of(double pivot, double count, double sum, double squares, double min, double max) {
  if (count == 0) return {};
  const double shift = sum / count;
  return {static_cast<std::int64_t>(count), pivot + shift, std::max(squares - sum * shift, 0.0), min, max};
}

template <class T>
class Accumulator {
 public:
  Accumulator(double nodata, bool wide) : nodata_(nodata), wide_(wide), skipping_(!std::isnan(nodata)) {}

  // Consecutive values of one channel.
  void add_run(std::span<const T> values, Moments& channel) {
    while (values.size() >= lanes) {
      const Strip<T> strip{values.data(), std::min(most_steps, values.size() / lanes), lanes};
      Sums sums{};
      sums.pivot.fill(pivot(channel, {strip.values, strip.steps * lanes, 1}));
      sum(strip, sums);
      const auto total = [](const PerLane<double>& each) {
        return std::accumulate(each.begin(), each.end(), 0.0);
      };
      channel.merge(moments_of(sums.pivot[0], total(sums.count), total(sums.sum), total(sums.squares),
                               std::ranges::min(sums.min), std::ranges::max(sums.max)));
      values = values.subspan(strip.steps * lanes);
    }
    for (const T value : values) add_value(value, channel);
  }

  // Channels that alternate every few values: a table in which each column has one channel.
  void add_table(std::span<const T> values, std::size_t inner, std::span<Moments> channels) {
    const std::size_t period = channels.size() * inner;
    const std::size_t width = period < 8 * lanes ? std::lcm(period, lanes) : period;
    const auto channel_at = [&](std::size_t at) -> Moments& {
      return channels[at / inner % channels.size()];
    };
    while (values.size() >= width) {
      const std::size_t steps = std::min(most_steps, values.size() / width);
      for (std::size_t column = 0; column < width; column += lanes) {
        const std::size_t start = std::min(column, width - lanes);  // The last strip overlaps the one before.
        PerLane<Moments*> targets{};
        Sums sums{};
        for (std::size_t lane = 0; lane < lanes; ++lane) {
          targets[lane] = &channel_at(start + lane);
          sums.pivot[lane] = pivot(*targets[lane], {&values[start + lane], steps, width});
        }
        sum({&values[start], steps, width}, sums);
        for (std::size_t lane = column - start; lane < lanes; ++lane) {
          targets[lane]->merge(moments_of(sums.pivot[lane], sums.count[lane], sums.sum[lane],
                                          sums.squares[lane], sums.min[lane], sums.max[lane]));
        }
      }
      values = values.subspan(steps * width);
    }
    for (std::size_t at = 0; at < values.size(); ++at) add_value(values[at], channel_at(at));
  }

 private:
  bool counts(double value) const { return !std::isnan(value) && value != nodata_; }

  void add_value(double value, Moments& channel) const {
    if (counts(value)) channel.merge({1, value, 0, value, value});
  }

  double pivot(const Moments& channel, Strip<T> column) const {
    if (channel.count > 0) return channel.mean;
    for (std::size_t step = 0; step < column.steps; ++step) {
      if (counts(column.values[step * column.stride])) return column.values[step * column.stride];
    }
    return 0;
  }

  // Most data has nothing to skip, and is summed faster on that assumption. Both ways give the same bits.
  void sum(Strip<T> strip, Sums& sums) {
    if (!skipping_) {
      dispatch<false>(strip, sums);
      skipping_ = std::ranges::any_of(sums.sum, [](double sum) { return std::isnan(sum); });
    }
    if (skipping_) dispatch<true>(strip, sums);
  }

  template <bool skip>
  void dispatch(Strip<T> strip, Sums& sums) const {
#ifdef __x86_64__
    if (wide_) return sum_lanes_avx2<skip>(strip, nodata_, sums);
#endif
    sum_lanes<Doubles2, skip>(strip, nodata_, sums);
  }

  double nodata_;
  [[maybe_unused]] bool wide_;
  bool skipping_;
};

template <class T>
void accumulate_as(std::span<const T> values, std::size_t inner, double nodata, std::span<Moments> channels) {
  Accumulator<T> accumulator(nodata, std::string_view(select_kernels().name).starts_with("avx"));
  if (channels.size() == 1) {
    accumulator.add_run(values, channels[0]);
  } else if (inner < 32 * lanes) {
    accumulator.add_table(values, inner, channels);
  } else {
    for (std::size_t run = 0; run * inner < values.size(); ++run) {
      accumulator.add_run(values.subspan(run * inner, inner), channels[run % channels.size()]);
    }
  }
}

}  // namespace

void Moments::merge(const Moments& other) {
  if (other.count == 0) return;
  if (count == 0) {
    *this = other;
    return;
  }
  const double distance = other.mean - mean;
  const double share = static_cast<double>(other.count) / static_cast<double>(count + other.count);
  mean += distance * share;
  squares += other.squares + distance * distance * static_cast<double>(count) * share;
  count += other.count;
  min = std::min(min, other.min);
  max = std::max(max, other.max);
}

void accumulate(std::span<const float> values, std::size_t inner, double nodata,
                std::span<Moments> channels) {
  accumulate_as(values, inner, nodata, channels);
}

void accumulate(std::span<const double> values, std::size_t inner, double nodata,
                std::span<Moments> channels) {
  accumulate_as(values, inner, nodata, channels);
}

}  // namespace fastshard
