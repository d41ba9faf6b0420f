// One rank's order for an epoch, computed on demand in constant memory.
//
// An epoch's sequence holds each sample once. Unshuffled or fully shuffled, it is dealt to the ranks step by
// step. With a block size it is made of permuted runs of consecutive samples, and each rank owns one
// contiguous share of it, which it shuffles block by block.
//
// A resume under another batching starts a new level, whose sequence is what the previous level left.
// Saved states depend on all of this, so the order may never change.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "fastshard/sampling/grouping.hpp"
#include "fastshard/sampling/partition.hpp"
#include "fastshard/sampling/random.hpp"

namespace fastshard {

struct Order {
  std::int64_t samples = 0;
  std::uint64_t seed = 0;
  bool shuffle = false;
  std::int64_t block_size = 0;  // 0 for a full shuffle.
  // This many consecutive samples share stored data. Runs keep them together, up to an eighth of a block.
  std::int64_t neighbours = 1;
  std::int64_t chunk_samples = 1;  // The same, but kept together however small a block is.
  bool is_mix =
      false;  // Its places are shuffled already, and a full shuffle keeps them so that its shares hold.
  std::shared_ptr<const Grouping> budget = {};  // Its batches, if it has one.
};

class BudgetPlan;

// How many consecutive samples block shuffle moves together.
std::int64_t run_length_of(const Order& order);

// Steps that were done under one batching.
struct Progress {
  Batching batching;
  std::int64_t steps = 0;
};

inline constexpr std::size_t max_history = 1024;

// A plan gives a repeat or padding as the complement of the sample's index, which is negative.
constexpr std::int64_t index_of(std::int64_t planned) { return planned < 0 ? ~planned : planned; }

class EpochPlan {
 public:
  // `history` lists what earlier batchings have used of this epoch.
  EpochPlan(const Order& order, std::int64_t epoch, const Batching& batching, std::int64_t rank,
            std::span<const Progress> history = {});

  const Order& order() const { return order_; }
  std::int64_t epoch() const { return epoch_; }
  const Batching& batching() const { return levels_.back().batching; }
  const Partition& partition() const { return levels_.back().partition; }
  std::int64_t run_length() const { return run_length_; }
  std::int64_t steps() const { return partition().steps(); }
  // The same rank's plan for the whole of the next epoch.
  EpochPlan next_epoch() const { return {order_, epoch_ + 1, batching(), rank_}; }

  // Null without a budget. With one, it has the samples, and a position below is a whole batch.
  const BudgetPlan* budget() const { return budget_.get(); }
  // Where a step starts in this rank's sequence of samples. `start_of(steps())` is its length.
  std::int64_t start_of(std::int64_t step) const { return partition().delivered(rank_, step); }
  std::int64_t step_at(std::int64_t position) const { return partition().step_at(rank_, position); }
  void fill(std::int64_t position, std::span<std::int64_t> indices,
            Scrambler scramble = scramble_scalars) const;
  std::vector<std::int64_t> indices_of(std::int64_t step) const;  // With a budget too.

 private:
  struct Level {
    Batching batching;
    Partition partition;
    std::int64_t samples;
    std::int64_t steps_done;
  };

  bool has_blocks() const { return order_.block_size > 0; }
  Permutation block_order(std::size_t level, std::int64_t rank, std::int64_t block) const;
  void fill_slots(std::int64_t position, std::span<std::int64_t> slots, Scrambler scramble) const;
  std::int64_t slot_before(std::size_t level, std::int64_t slot) const;
  void to_samples(std::span<std::int64_t> slots, Scrambler scramble) const;

  Order order_;
  std::int64_t epoch_;
  std::int64_t rank_;
  std::int64_t run_length_;
  Permutation runs_;
  std::int64_t rotation_;
  std::vector<Level> levels_;
  std::shared_ptr<const BudgetPlan> budget_;
};

}  // namespace fastshard
