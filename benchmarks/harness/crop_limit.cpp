// The limit for patches: threads copy the rows of boxes into rotating batch buffers, prefetch rows ahead, and
// do nothing else. The caller tries each way of storing and each distance.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstring>

#include "threads.hpp"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

struct Box {
  const char* first;
  std::int64_t plane_stride;
  std::int64_t row_stride;
};

// Mirrors _Plan in crop_limit.py.
struct Plan {
  const Box* boxes;
  char* buffers;
  std::int64_t box_count;
  std::int64_t slots;  // patches in all the batch buffers together
  std::int64_t planes;
  std::int64_t rows;
  std::int64_t row_bytes;  // a multiple of the cache line
  std::int64_t threads;
  std::int64_t stream;
  std::int64_t rows_ahead;
  double seconds;
};

namespace {

constexpr std::int64_t line_bytes = 64;

// Walks the rows of box after box.
class Rows {
 public:
  Rows(const Plan& plan, std::int64_t box) : plan_(plan), box_(box % plan.box_count) {}

  const char* next() {
    const Box& box = plan_.boxes[box_];
    const char* row = box.first + plane_ * box.plane_stride + row_ * box.row_stride;
    if (++row_ < plan_.rows) return row;
    row_ = 0;
    if (++plane_ < plan_.planes) return row;
    plane_ = 0;
    box_ = (box_ + 1) % plan_.box_count;
    return row;
  }

 private:
  Plan plan_;
  std::int64_t box_;
  std::int64_t plane_ = 0;
  std::int64_t row_ = 0;
};

template <bool stream>
void copy_line(char* to, const char* from) {
#if defined(__AVX2__)
  if constexpr (stream) {
    for (int half = 0; half < 2; ++half) {
      _mm256_stream_si256(reinterpret_cast<__m256i*>(to) + half,
                          _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from) + half));
    }
    return;
  }
#endif
  std::memcpy(to, from, line_bytes);
}

// Returns this thread's patches per second.
template <bool stream>
double copy_share(const Plan plan, std::int64_t thread, std::int64_t& position) {
  using Clock = std::chrono::steady_clock;
  const std::int64_t slots = std::max<std::int64_t>(1, plan.slots / plan.threads);
  const std::int64_t rows = plan.planes * plan.rows;
  Rows source(plan, thread * (plan.box_count / plan.threads) + position);
  Rows ahead = source;
  for (std::int64_t row = 0; row < plan.rows_ahead; ++row) ahead.next();
  const auto start = Clock::now();
  std::int64_t done = 0;
  double elapsed = 0;
  for (; elapsed < plan.seconds; ++done) {
    char* to =
        plan.buffers + (thread * slots + (position + done) % slots) % plan.slots * rows * plan.row_bytes;
    for (std::int64_t row = 0; row < rows; ++row, to += plan.row_bytes) {
      const char* from = source.next();
      const char* later = ahead.next();
      for (std::int64_t at = 0; at < plan.row_bytes; at += line_bytes) {
        __builtin_prefetch(later + at, 0, 2);
        copy_line<stream>(to + at, from + at);
      }
      __builtin_prefetch(later + plan.row_bytes - 1, 0, 2);
    }
    elapsed = std::chrono::duration<double>(Clock::now() - start).count();
  }
  position += done;
  return static_cast<double>(done) / elapsed;
}

}  // namespace

// Returns patches per second. `positions` carries each thread's place from one call to the next.
extern "C" double crop(const Plan* plan, std::int64_t* positions) {
  const auto share = plan->stream != 0 ? copy_share<true> : copy_share<false>;
  return total_rate(*plan, positions, share);
}
