#pragma once

#include "fastshard/dataset/augment.hpp"
#include "fastshard/dataset/sample_lengths.hpp"

namespace fastshard {

// How samples of unequal shape make a batch. The members are those of Python's Padded and Joined.
struct Collation {
  enum class Kind : std::uint8_t { stacked, padded, joined };

  Kind kind = Kind::stacked;
  std::int64_t multiple = 1;
  Shape to = {};  // One size for all varying axes, or one for each.
  bool left = false;
  std::int64_t budget = 0;  // In place of the batch size; 0 for none.
  bool apart = false;       // Each sample comes by itself, and only a budget counts.
};

// The batches of a budget. With a block size, those of a block come from a few long runs of samples.
std::shared_ptr<const Grouping> plan_budget(const Collection& collection, const Augment& augment,
                                            const Collation& collation, std::int64_t block_size);

}  // namespace fastshard
