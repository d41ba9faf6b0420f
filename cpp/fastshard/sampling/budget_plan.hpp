// One rank's batches for an epoch under a budget.
//
// The epoch's sequence holds each group once. It is *evened*: its last groups are split until the ranks have
// equally many. It is then dealt to them step by step, or with blocks in contiguous shares. A resume on other
// ranks starts a new level, whose sequence is what the previous level left. This order may never change.
#pragma once

#include <memory>

#include "fastshard/sampling/epoch_plan.hpp"

namespace fastshard {

class BudgetPlan {
 public:
  // The last of `levels` is the present one, and has done no step.
  BudgetPlan(const Order& order, std::int64_t epoch, std::span<const Progress> levels, std::int64_t rank);

  std::int64_t steps() const { return levels_.back().steps; }
  std::int64_t dropped() const;  // These two count samples, on all ranks.
  std::int64_t repeated() const;
  std::int64_t samples_in(std::int64_t step) const { return share_at(step).count; }
  // Appends a step's samples, complemented if they are repeats.
  void deal(std::int64_t step, std::vector<std::int64_t>& samples) const;
  std::int64_t section_at(std::int64_t step) const { return groups_->section_of(share_at(step).group); }

 private:
  // Some of a group's samples.
  struct Share {
    std::int64_t group;
    std::int64_t first;
    std::int64_t count;
    bool repeat = false;
  };
  struct Split {
    std::int64_t before;  // Its place before the evening, and that of its first part after it.
    std::int64_t after;
    std::int64_t parts;
  };
  struct Level {
    std::int64_t ranks;
    std::int64_t steps;
    std::int64_t done;
    std::int64_t shares;  // After the evening, without repeats and with those that are dropped.
    std::vector<Split> splits = {};
  };

  std::int64_t group_at(std::int64_t place) const;
  std::int64_t left_by(const Level& level) const;
  Share uneven_share(std::size_t level, std::int64_t place) const;
  Share even_share(std::size_t level, std::int64_t place) const;
  Share share_at(std::int64_t step) const;
  void even_out(std::size_t level);

  std::shared_ptr<const Grouping> groups_;
  bool shuffle_;
  bool blocks_;
  std::uint64_t key_;
  std::int64_t rank_;
  std::vector<std::int64_t> sections_;        // With blocks: in this epoch's order,
  std::vector<std::int64_t> section_starts_;  // and where each starts in its sequence.
  std::vector<Level> levels_;
};

}  // namespace fastshard
