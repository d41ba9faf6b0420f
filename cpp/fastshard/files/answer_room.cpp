#include "fastshard/files/answer_room.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "fastshard/files/remote.hpp"

namespace fastshard {
namespace {

std::atomic<std::int64_t> allowed = 0;
std::atomic<std::int64_t> awaited = 0;

// The threads that await answers do not live on in a forked child.
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { awaited = 0; });

}  // namespace

AnswerRoom::AnswerRoom(std::int64_t bytes) : bytes_(bytes) { allowed += bytes_; }

AnswerRoom::~AnswerRoom() {
  for (const auto& traffic : watched_) --traffic->rooms;
  allowed -= bytes_;
}

void AnswerRoom::watch(std::shared_ptr<Traffic> traffic) {
  if (bytes_ > 0) ++watched_.emplace_back(std::move(traffic))->rooms;
}

std::int64_t AnswerRoom::request_bytes(const Traffic& traffic, std::int64_t wanted) {
  const std::int64_t room = allowed;
  return traffic.rooms > 0 && room > 0 ? std::min(wanted, std::max<std::int64_t>(room / 4, 1)) : wanted;
}

AnswerRoom::Claim::Claim(const Traffic& traffic, std::int64_t bytes) {
  if (traffic.rooms == 0) return;
  std::int64_t before = awaited;
  do {
    // One answer always fits, since a room may have closed after its size was chosen.
    bytes_ = before == 0 || before + bytes <= allowed ? bytes : -1;
  } while (granted() && !awaited.compare_exchange_weak(before, before + bytes));
}

AnswerRoom::Claim::Claim(Claim&& other) noexcept : bytes_(std::exchange(other.bytes_, 0)) {}

AnswerRoom::Claim::~Claim() {
  if (bytes_ > 0) awaited -= bytes_;
}

}  // namespace fastshard
