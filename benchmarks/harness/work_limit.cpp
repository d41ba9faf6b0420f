// The work limit: the smallest program that delivers a workload's real values. It is given each sample's
// address and orientation, knows the sizes to be whole cache lines, and has no queue, check or consumer.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <utility>

#include "threads.hpp"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

// These mirror the structures of work_limit.py.
struct Sample {
  const char* arrays[2];
  std::int64_t orientation;
};

// One plane of an output, in one orientation. A table's means and scales are one for each column.
struct Plane {
  std::int64_t array;
  std::int64_t first;  // The offsets of its first element, and of its lowest.
  std::int64_t lowest;
  std::int64_t row_stride;
  std::int64_t column_stride;
  char* target;
  std::int64_t slot_bytes;
  const float* mean;
  const float* scale;
};

enum class Kind : std::int64_t { floats, shorts_to_halves, pixels, pixels_to_bfloat16, table, tokens };

struct Plan {
  const Sample* samples;  // Shuffled, with some more than `count` to run on into.
  const Plane* planes;    // For each orientation.
  std::int64_t count;
  std::int64_t plane_count;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t stored_row_bytes;
  std::int64_t slots;
  Kind kind;
  std::int64_t threads;
  std::int64_t stream;
  std::int64_t ahead;  // How far to prefetch, in bytes. For planes, as how many strands side by side.
  double seconds;
};

namespace {

constexpr std::int64_t line = 64;
constexpr int lanes = 16;
constexpr std::int64_t together = 4;  // So many rows of a table are whole lines.

template <class T, int count>
struct VectorOf {
  using Type [[gnu::vector_size(count * sizeof(T))]] = T;
};
template <class T, int count = line / sizeof(T)>
using Vector = typename VectorOf<T, count>::Type;
using Floats = Vector<float>;
using Words = Vector<std::uint32_t>;

template <class V>
V load(const void* from) {
  V value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class V>
void put(char* to, V value, [[maybe_unused]] bool stream) {
#if defined(__AVX512F__)
  if (stream) return _mm512_stream_si512(reinterpret_cast<__m512i*>(to), load<__m512i>(&value));
#elif defined(__x86_64__)
  for (int at = 0; stream && at < 4; ++at)
    _mm_stream_si128(reinterpret_cast<__m128i*>(to) + at,
                     load<__m128i>(reinterpret_cast<const __m128i*>(&value) + at));
  if (stream) return;
#endif
  std::memcpy(to, &value, sizeof value);
}

void prefetch(const char* from, std::int64_t bytes) {
  for (std::int64_t at = 0; at < bytes; at += line) __builtin_prefetch(from + at, 0, 2);
}

// Lane i of the result is lane `source(i)` of both vectors.
template <auto source, class V>
V shuffled(V a, V b) {
  return [&]<int... lane>(std::integer_sequence<int, lane...>) {
#if defined(__clang__)
    return __builtin_shufflevector(a, b, source(lane)...);
#else
    using Index = std::conditional_t<sizeof a[0] == 1, std::uint8_t,
                                     std::conditional_t<sizeof a[0] == 2, std::uint16_t, std::uint32_t>>;
    return __builtin_shuffle(a, b, Vector<Index>{source(lane)...});
#endif
  }(std::make_integer_sequence<int, sizeof a / sizeof a[0]>());
}

template <int count>
constexpr int backwards(int lane) {
  return count - 1 - lane;
}
template <int half>
constexpr int zipped(int lane) {
  return half * lanes / 2 + lane / 2 + lane % 2 * lanes;
}
template <int first>
constexpr int every_other(int lane) {
  return 2 * lane + first;
}
template <int half>
constexpr int doubled(int lane) {
  return half * lanes + lane / 2;
}
template <int quarter>
constexpr int widened(int lane) {
  return lane % 4 > 0 ? 2 * lanes : 8 * quarter + lane / 4;
}
template <int channel, bool mirrored>
constexpr int of_channel(int byte) {
  return byte % 4 > 0 ? line : 3 * (mirrored ? lanes - 1 - byte / 4 : byte / 4) + channel;
}

Vector<std::uint16_t> to_halves(Floats low, Floats high) {
#if defined(__AVX512F__)
  const __m512i both =
      _mm512_inserti64x4(_mm512_castsi256_si512(_mm512_cvtps_ph(low, 0)), _mm512_cvtps_ph(high, 0), 1);
  return load<Vector<std::uint16_t>>(&both);
#else
  const auto round = [](Floats value) {  // For zero and normal numbers.
    const Words size = load<Words>(&value) & 0x7FFFFFFF;
    const Words half = (size == 0 ? size : (size - (112U << 23) + 0xFFF + (size >> 13 & 1)) >> 13) |
                       (load<Words>(&value) >> 16 & 0x8000);
    return load<Vector<std::uint16_t>>(&half);
  };
  return shuffled<every_other<0>>(round(low), round(high));
#endif
}

Vector<std::uint16_t> to_bfloat16(Floats low, Floats high) {
  const auto round = [](Floats value) {
    const Words bits = load<Words>(&value) + 0x7FFF + (load<Words>(&value) >> 16 & 1);
    return load<Vector<std::uint16_t>>(&bits);
  };
  return shuffled<every_other<1>>(round(low), round(high));
}

[[gnu::always_inline]] inline void transpose(Floats (&tile)[lanes]) {
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
    Floats next[lanes];
#pragma GCC unroll 8
    for (int i = 0; i < lanes / 2; ++i) {
      next[2 * i] = shuffled<zipped<0>>(tile[i], tile[i + lanes / 2]);
      next[2 * i + 1] = shuffled<zipped<1>>(tile[i], tile[i + lanes / 2]);
    }
    std::ranges::copy(next, tile);
  }
}

[[gnu::always_inline]] inline void make_turned(const Plan plan, const Plane plane, const char* from, char* to,
                                               const auto& scaled, const auto& fetch_for) {
  const bool upward = plane.row_stride < 0;
  for (std::int64_t top = 0; top < plan.rows; top += lanes) {
    for (std::int64_t left = 0; left < plan.columns; left += lanes) {
      fetch_for(top + (left + lanes) * lanes / plan.columns);
      const char* corner = from + (top + (upward ? lanes - 1 : 0)) * plane.row_stride;
      Floats tile[lanes];
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) tile[i] = load<Floats>(corner + (left + i) * plane.column_stride);
      transpose(tile);
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i)
        put(to + ((top + (upward ? lanes - 1 - i : i)) * plan.columns + left) * 4, scaled(tile[i]),
            plan.stream != 0);
    }
  }
}

// It fetches the stored rows of `later`, the next plane, as it goes.
template <class From>
void make_plane(const Plan& plan, const Plane plane, const char* from, char* to, const char* later) {
  const std::int64_t columns = plan.columns;
  const std::int64_t rows = plan.rows;
  const std::int64_t stored = plan.stored_row_bytes;
  const bool stream = plan.stream != 0;
  const auto scaled = [mean = *plane.mean, scale = *plane.scale](auto values) {
    return (__builtin_convertvector(values, Floats) - mean) * scale;
  };
  const std::int64_t strands = plan.ahead;
  const std::int64_t strand = (rows * stored / strands + line - 1) / line * line;
  std::int64_t fetched = 0;
  const auto fetch_for = [&](std::int64_t rows_done) {
    for (; fetched * strands < rows_done * stored; fetched += line) {
      for (std::int64_t each = 0; each < strands; ++each) prefetch(later + each * strand + fetched, 1);
    }
  };
  if (std::abs(plane.column_stride) > std::int64_t{sizeof(From)})
    return make_turned(plan, plane, from, to, scaled, fetch_for);
  constexpr int count = line / sizeof(From);
  const bool mirrored = plane.column_stride < 0;
  for (std::int64_t row = 0; row < rows; ++row, from += plane.row_stride) {
    fetch_for(row + 1);
    for (std::int64_t column = 0; column < columns; column += count, to += line) {
      auto values = load<Vector<From>>(from + (column + (mirrored ? count - 1 : 0)) * plane.column_stride);
      if (mirrored) values = shuffled<backwards<count>>(values, values);
      if constexpr (sizeof(From) == 4) {
        put(to, scaled(values), stream);
      } else {
        const auto half = [&]<int which>() {  // Each lands in the high half of a word, for its sign.
          const auto twice = shuffled<doubled<which>>(values, values);
          return scaled(load<Vector<std::int32_t>>(&twice) >> 16);
        };
        put(to, to_halves(half.template operator()<0>(), half.template operator()<1>()), stream);
      }
    }
  }
}

// All three channels at once. The last load may reach into the next row, or the end of a file's last page.
template <bool narrow, bool mirrored>
void make_picture(const Plan& plan, const Plane* planes, const char* from, std::int64_t slot,
                  const char* later) {
  using Bytes = Vector<std::uint8_t>;
  const Plan own = plan;
  const Plane each[3] = {planes[0], planes[1], planes[2]};
  const float means[3] = {*each[0].mean, *each[1].mean, *each[2].mean};
  const float scales[3] = {*each[0].scale, *each[1].scale, *each[2].scale};
  const std::int64_t distance = own.ahead / own.stored_row_bytes;
  std::int64_t written = slot * each[0].slot_bytes;
  for (std::int64_t row = 0; row < own.rows; ++row, from += own.stored_row_bytes) {
    prefetch(row + distance < own.rows ? from + distance * own.stored_row_bytes
                                       : later + (row + distance - own.rows) * own.stored_row_bytes,
             3 * own.columns + line);
    for (std::int64_t column = 0; column < own.columns; column += narrow ? 32 : 16, written += line) {
      const auto make = [&]<int channel>() {
        const auto floats = [&](std::int64_t at) {
          const auto pixels = load<Bytes>(from + 3 * (mirrored ? own.columns - lanes - at : at));
          const Bytes apart = shuffled<of_channel<channel, mirrored>>(pixels, Bytes{});
          return (__builtin_convertvector(load<Vector<std::int32_t>>(&apart), Floats) - means[channel]) *
                 scales[channel];
        };
        char* const to = each[channel].target + written;
        narrow ? put(to, to_bfloat16(floats(column), floats(column + lanes)), own.stream != 0)
               : put(to, floats(column), own.stream != 0);
      };
      make.template operator()<0>();
      make.template operator()<1>();
      make.template operator()<2>();
    }
  }
}

void make_table_rows(const Plan& plan, const Sample* samples, std::int64_t slot) {
  for (const Plane plane : {plan.planes[0], plan.planes[1]}) {
    alignas(line) char made[together * 1024];
    const std::int64_t bytes = plane.slot_bytes;
    for (std::int64_t i = 0; i < together; ++i) {
      prefetch(samples[i + plan.ahead / 1024].arrays[plane.array], bytes + line);
      for (std::int64_t next = 0; next < bytes; next += line) {
        const std::int64_t at = std::min(next, bytes - line);
        const auto values = load<Floats>(samples[i].arrays[plane.array] + at);
        put(made + i * bytes + at,
            (values - load<Floats>(plane.mean + at / 4)) * load<Floats>(plane.scale + at / 4), false);
      }
    }
    for (std::int64_t at = 0; at < together * bytes; at += line)
      put(plane.target + slot * bytes + at, load<Floats>(made + at), plan.stream != 0);
  }
}

void make_tokens(const Plan& plan, const Sample* sample, std::int64_t slot) {
  const char* const later = sample[plan.ahead / 2048].arrays[0];
  const std::int64_t columns = plan.columns;
  const bool stream = plan.stream != 0;
  for (const Plane plane : {plan.planes[0], plan.planes[1]}) {
    const char* const from = sample->arrays[0] + plane.first;
    for (std::int64_t column = 0; column < columns; column += 32) {
      if (plane.first == 0) prefetch(later + 2 * column, line);
      const auto tokens = load<Vector<std::uint16_t>>(from + 2 * column);
      [&]<int... part>(std::integer_sequence<int, part...>) {
        (put(plane.target + slot * plane.slot_bytes + 8 * column + part * line,
             shuffled<widened<part>>(tokens, Vector<std::uint16_t>{}), stream),
         ...);
      }(std::make_integer_sequence<int, 4>());
    }
  }
}

void make_sample(const Plan& plan, const Sample* sample, std::int64_t slot) {
  const auto planes_of = [&](const Sample& each) {
    return plan.planes + each.orientation * plan.plane_count;
  };
  const Plane* const planes = planes_of(*sample);
  const char* const from = sample->arrays[0];
  if (plan.kind == Kind::tokens) return make_tokens(plan, sample, slot);
  if (plan.kind == Kind::pixels || plan.kind == Kind::pixels_to_bfloat16) {
    constexpr decltype(&make_picture<false, false>) ways[2][2] = {
        {make_picture<false, false>, make_picture<false, true>},
        {make_picture<true, false>, make_picture<true, true>}};
    return ways[plan.kind == Kind::pixels ? 0 : 1][sample->orientation](plan, planes, from, slot,
                                                                        sample[1].arrays[0]);
  }
  const auto make = plan.kind == Kind::floats ? make_plane<float> : make_plane<std::int16_t>;
  for (std::int64_t i = 0; i < plan.plane_count; ++i) {
    const char* const later = i + 1 < plan.plane_count ? from + planes[i + 1].lowest
                                                       : sample[1].arrays[0] + planes_of(sample[1])->lowest;
    make(plan, planes[i], from + planes[i].first, planes[i].target + slot * planes[i].slot_bytes, later);
  }
}

// Each thread owns a share of the slots and of the samples. Returns its samples per second.
double make_share(const Plan plan, std::int64_t thread, std::int64_t& position) {
  using Clock = std::chrono::steady_clock;
  const std::int64_t step = plan.kind == Kind::table ? together : 1;
  const std::int64_t slots = std::max(plan.slots / plan.threads / step, std::int64_t{1}) * step;
  const std::int64_t chunk = step * ((1 << 16) / (step * plan.plane_count * plan.rows * plan.columns) + 1);
  const auto start = Clock::now();
  std::int64_t done = position;
  double elapsed = 0;
  for (std::int64_t slot = done % slots; elapsed < plan.seconds; done += chunk) {
    const Sample* sample = plan.samples + (thread * (plan.count / plan.threads) + done) % plan.count;
    for (std::int64_t i = 0; i < chunk; i += step, slot = slot + step == slots ? 0 : slot + step) {
      const std::int64_t place = thread * slots % plan.slots + slot;
      step > 1 ? make_table_rows(plan, sample + i, place) : make_sample(plan, sample + i, place);
    }
    elapsed = std::chrono::duration<double>(Clock::now() - start).count();
  }
  const std::int64_t before = std::exchange(position, done);
  return static_cast<double>(done - before) / elapsed;
}

}  // namespace

// Returns samples per second. `positions` carries each thread's place from one call to the next.
extern "C" double work(const Plan* plan, std::int64_t* positions) {
  return total_rate(*plan, positions, make_share);
}
