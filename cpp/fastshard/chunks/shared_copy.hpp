#pragma once

#include "fastshard/base/crew.hpp"

namespace fastshard::chunks {

// One attempt of several threads to copy a box out of its chunks together.
struct SharedCopy {
  std::byte* target = nullptr;
  std::int64_t threads = 1;  // At most.
  Crew crew;
  std::atomic<bool> whole = false;  // It stays false if any of them fails.
};

}  // namespace fastshard::chunks
