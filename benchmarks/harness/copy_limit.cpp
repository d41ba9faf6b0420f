// The copy limit: threads gather shuffled rows into rotating batch buffers and do nothing else. There is no
// barrier, queue or arithmetic. Where a workload writes more than it reads, each byte read is written several
// times. Which way of copying is fastest depends on the machine and the row size, so the caller tries each.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstring>

#include "threads.hpp"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace {

enum class Method : std::int64_t { memcpy, store, stream, stream4, unaided };

// One stored array. Mirrors _Lane in copy_limit.py.
struct Lane {
  const char* const* rows;  // in shuffled order
  char* buffers;
  std::int64_t read_bytes;
  std::int64_t repeats;     // 1, 2, 4 or 8
  std::int64_t slot_bytes;  // a multiple of the cache line
};

constexpr std::int64_t line_bytes = 64;
constexpr std::int64_t piece_bytes = 4096;
constexpr std::int64_t prefetch_bytes = 2048;

template <Method method>
void copy_line(char* to, const char* from) {
#if defined(__AVX512F__)
  if constexpr (method != Method::store) {
    _mm512_stream_si512(reinterpret_cast<__m512i*>(to), _mm512_loadu_si512(from));
  } else {
    _mm512_store_si512(to, _mm512_loadu_si512(from));
  }
#else
#if defined(__x86_64__)
  if constexpr (method != Method::store) {
    for (int part = 0; part < 4; ++part) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to) + part,
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from) + part));
    }
    return;
  }
#endif
  std::memcpy(to, from, line_bytes);
#endif
}

// Reads `ways` parts of the row side by side, which keeps more of the hardware's prefetchers busy.
template <Method method, std::int64_t ways, std::int64_t repeats>
void copy_lines(char* to, const char* from, std::int64_t size) {
  const std::int64_t part = size / line_bytes / ways * line_bytes;
  const auto copy = [&](std::int64_t at) {
    for (std::int64_t repeat = 0; repeat < repeats; ++repeat) {
      copy_line<method>(to + at * repeats + repeat * line_bytes, from + at);
    }
  };
  for (std::int64_t at = 0; at < part; at += line_bytes) {
    for (std::int64_t way = 0; way < ways; ++way) {
      if (method != Method::unaided && at + prefetch_bytes < part) {
        __builtin_prefetch(from + way * part + at + prefetch_bytes, 0, 2);
      }
      copy(way * part + at);
    }
  }
  std::int64_t at = ways * part;
  for (; at + line_bytes <= size; at += line_bytes) {
    copy(at);
  }
  for (at *= repeats; at < size * repeats; at += line_bytes) {
    copy_line<method>(to + at, from + size - line_bytes);
  }
}

// `later` is a row that will be copied soon: the hardware cannot guess where it starts.
template <Method method>
void copy_row(const Lane lane, char* to, const char* from, const char* later) {
  const std::int64_t size = lane.read_bytes;
  for (std::int64_t at = 0; at < 4 * line_bytes; at += line_bytes) {
    __builtin_prefetch(later + at, 0, 2);
  }
  if constexpr (method == Method::memcpy) {
    const std::int64_t piece = lane.repeats == 1 ? size : piece_bytes;
    for (std::int64_t at = 0; at < size; at += piece) {
      const std::int64_t bytes = std::min(piece, size - at);
      for (std::int64_t repeat = 0; repeat < lane.repeats; ++repeat, to += bytes) {
        std::memcpy(to, from + at, bytes);
      }
    }
  } else {
    constexpr std::int64_t ways = method == Method::stream4 ? 4 : 1;
    switch (lane.repeats) {
      case 1:
        return copy_lines<method, ways, 1>(to, from, size);
      case 2:
        return copy_lines<method, ways, 2>(to, from, size);
      case 4:
        return copy_lines<method, ways, 4>(to, from, size);
      default:
        return copy_lines<method, ways, 8>(to, from, size);
    }
  }
}

}  // namespace

// Mirrors _Plan in copy_limit.py.
struct Plan {
  const Lane* lanes;
  std::int64_t lane_count;
  std::int64_t rows;
  std::int64_t slots;      // rows in all the batch buffers together
  std::int64_t chunk;      // rows that a thread takes at a time
  std::int64_t lookahead;  // `rows` of each lane has this many entries more, and a chunk
  std::int64_t threads;
  Method method;
  double seconds;
};

namespace {

// Each thread owns a share of the slots and of the rows, so none waits for another or reads what another
// has just brought into the cache. Returns its rows per second.
template <Method method>
double gather_share(const Plan plan, std::int64_t thread, std::int64_t& position) {
  using Clock = std::chrono::steady_clock;
  const std::int64_t slots = std::max<std::int64_t>(1, plan.slots / plan.threads);
  const std::int64_t rows = std::max<std::int64_t>(1, plan.rows / plan.threads);
  const std::int64_t first_slot = thread * slots % plan.slots;
  const std::int64_t first_row = thread * rows % plan.rows;
  const auto start = Clock::now();
  std::int64_t done = position;
  double elapsed = 0;
  while (elapsed < plan.seconds) {
    for (std::int64_t index = 0; index < plan.lane_count; ++index) {
      const Lane lane = plan.lanes[index];
      const char* const* row = lane.rows + first_row + done % rows;
      std::int64_t slot = done % slots;
      for (std::int64_t k = 0; k < plan.chunk; ++k, slot = slot + 1 == slots ? 0 : slot + 1) {
        copy_row<method>(lane, lane.buffers + (first_slot + slot) * lane.slot_bytes, row[k],
                         row[k + plan.lookahead]);
      }
    }
    done += plan.chunk;
    elapsed = std::chrono::duration<double>(Clock::now() - start).count();
  }
  const double rate = static_cast<double>(done - position) / elapsed;
  position = done;
  return rate;
}

}  // namespace

// Returns rows per second. `positions` carries each thread's place from one call to the next.
extern "C" double gather(const Plan* plan, std::int64_t* positions) {
  constexpr std::array shares{gather_share<Method::memcpy>, gather_share<Method::store>,
                              gather_share<Method::stream>, gather_share<Method::stream4>,
                              gather_share<Method::unaided>};
  const auto share = shares.at(static_cast<std::size_t>(plan->method));
  return total_rate(*plan, positions, share);
}
