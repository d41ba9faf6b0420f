#pragma once

#include <cstdint>

namespace fastshard {

// One of the equal portions in which threads share a large sample.
struct Portion {
  std::int64_t index = 0;
  std::int64_t count = 1;

  // Which of `total` things fall to it.
  std::int64_t first(std::int64_t total) const { return total * index / count; }
  std::int64_t end(std::int64_t total) const { return total * (index + 1) / count; }
};

}  // namespace fastshard
