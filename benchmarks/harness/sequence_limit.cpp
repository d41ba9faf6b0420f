// The limit for documents: threads copy them end to end into rotating batch buffers, and do nothing else.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstring>

#include "threads.hpp"

struct Document {
  const char* first;
  std::int64_t tokens;
};

// Mirrors _Plan in sequence_limit.py.
struct Plan {
  const Document* documents;
  char* buffers;
  std::int64_t count;
  std::int64_t buffer_bytes;
  std::int64_t widens;  // From uint16 to int64. Otherwise tokens are int32, and stay so.
  std::int64_t threads;
  std::int64_t prefetched_bytes;  // Of each of the next documents.
  double seconds;
};

namespace {

constexpr std::int64_t documents_ahead = 4;
constexpr std::int64_t documents_between_clocks = 256;

// Returns this thread's tokens per second.
double copy_documents(const Plan plan, std::int64_t thread, std::int64_t& position) {
  using Clock = std::chrono::steady_clock;
  const std::int64_t room = plan.buffer_bytes / plan.threads / 64 * 64;
  const auto document = [&](std::int64_t at) {
    return plan.documents[(thread * (plan.count / plan.threads) + at) % plan.count];
  };
  const auto start = Clock::now();
  std::int64_t tokens = 0;
  double elapsed = 0;
  for (std::int64_t at = position, used = 0; elapsed < plan.seconds; position = ++at) {
    const Document later = document(at + documents_ahead);
    const std::int64_t wanted = std::min(plan.prefetched_bytes, later.tokens * (plan.widens != 0 ? 2 : 4));
    for (std::int64_t line = 0; line < wanted; line += 64) __builtin_prefetch(later.first + line);
    const Document own = document(at);
    const std::int64_t bytes = own.tokens * (plan.widens != 0 ? 8 : 4);
    if (used + bytes > room) used = 0;
    char* const to = plan.buffers + thread * room + used;
    if (plan.widens != 0) {
      std::copy_n(reinterpret_cast<const std::uint16_t*>(own.first), own.tokens,
                  reinterpret_cast<std::int64_t*>(to));
    } else {
      std::memcpy(to, own.first, bytes);
    }
    used += bytes;
    tokens += own.tokens;
    if (at % documents_between_clocks == 0)
      elapsed = std::chrono::duration<double>(Clock::now() - start).count();
  }
  return static_cast<double>(tokens) / elapsed;
}

}  // namespace

// Returns tokens per second. `positions` carries each thread's place from one call to the next.
extern "C" double copy(const Plan* plan, std::int64_t* positions) {
  return total_rate(*plan, positions, copy_documents);
}
