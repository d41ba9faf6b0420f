#include "fastshard/store/chunk_budget.hpp"

#include <algorithm>

namespace fastshard {

ChunkCosts& ChunkCosts::operator+=(const ChunkCosts& other) {
  largest = std::max(largest, other.largest);
  largest_index = std::max(largest_index, other.largest_index);
  for (const auto member : {&ChunkCosts::sample, &ChunkCosts::shared, &ChunkCosts::all, &ChunkCosts::ahead,
                            &ChunkCosts::indexes}) {
    this->*member = std::min(this->*member + other.*member, std::int64_t{1} << 60);
  }
  return *this;
}

ChunkBudget::ChunkBudget(const ChunkCosts& costs, const AccessPattern& pattern, std::int64_t bytes) {
  if (costs.largest == 0) return;
  const std::int64_t spare = bytes - costs.least();
  decoders =
      static_cast<int>(std::min<std::int64_t>(1 + spare / 3 / costs.largest, std::max(pattern.threads, 1)));
  working = decoders * costs.largest;
  indexes = std::min(costs.indexes, costs.largest_index + spare / 6);
  const std::int64_t left = bytes - total();

  // Twice the estimate, since threads work on two blocks at once.
  const std::int64_t wanted = std::min(2 * costs.shared, costs.all);
  // Passes in stored order are often the only one, and the page cache needs room too.
  keeps_all = pattern.shuffled && costs.all <= left - left / 4;
  const std::int64_t kept = keeps_all ? costs.all : wanted;
  fetched = std::min(costs.ahead, std::max(left - kept, left / 8));
  decoded = std::min(kept, left - fetched);
}

}  // namespace fastshard
