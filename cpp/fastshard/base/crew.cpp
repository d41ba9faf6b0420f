#include "fastshard/base/crew.hpp"

#include <chrono>
#include <stdexcept>
#include <thread>

namespace fastshard {
namespace {

// Items are short, and waking a sleeper takes about as long.
template <class Ready>
void await(const Ready& ready) {
  for (int tries = 0; !ready(); ++tries)
    tries < 256 ? std::this_thread::yield() : std::this_thread::sleep_for(std::chrono::microseconds(20));
}

}  // namespace

Crew::Seat::Seat(Crew* crew, std::int64_t portions, std::byte* memory, std::int64_t bytes)
    : crew_(crew), size_(crew != nullptr ? portions : 1), memory_(memory) {
  if (crew == nullptr) return;
  const std::int64_t earlier = crew->arrived_++;
  lends_ = earlier == 0;
  if (lends_) {
    crew->bytes_ = bytes;
    crew->memory_ = memory;
  }
  await([&] { return (memory_ = crew->memory_) != nullptr; });
  if (earlier >= portions || crew->bytes_ != bytes) throw std::logic_error("A crew serves one sample once.");
  exceptions_ = std::uncaught_exceptions();
  ++crew->seated_;
}

// One that fails releases the others, and its memory stays until they have left.
Crew::Seat::~Seat() {
  if (crew_ == nullptr) return;
  if (std::uncaught_exceptions() > exceptions_) crew_->failed_ = true;
  --crew_->seated_;
  if (lends_ && crew_->failed_) await([&] { return crew_->seated_ == 0; });
}

bool Crew::Seat::take(std::int64_t& item) {
  for (item = crew_->taken_; item < end_ && !crew_->failed_;) {
    if (crew_->taken_.compare_exchange_weak(item, item + 1)) return true;
  }
  await([&] { return crew_->done_ >= end_ || crew_->failed_; });
  return false;
}

}  // namespace fastshard
