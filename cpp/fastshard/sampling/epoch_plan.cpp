#include "fastshard/sampling/epoch_plan.hpp"

#include <numeric>

#include "fastshard/sampling/budget_plan.hpp"

namespace fastshard {

namespace {
constexpr std::int64_t runs_per_block = 64;
constexpr std::int64_t min_runs_per_block = 8;
constexpr std::int64_t min_runs_per_epoch = 8;

std::int64_t kept_together(const Order& order) {
  const auto at_most = [](std::int64_t wanted, std::int64_t most) {
    return std::max<std::int64_t>(std::min(wanted, most), 1);
  };
  return std::max(
      at_most(order.neighbours, std::min(order.block_size, order.samples) / min_runs_per_block),
      at_most(order.chunk_samples, order.block_size > 0 ? order.samples / min_runs_per_epoch : 1));
}

// It moves whole sets of neighbours.
std::int64_t rotation_of(const Order& order, std::int64_t epoch) {
  const auto rotation = static_cast<std::int64_t>(epoch_key(order.seed, epoch, Purpose::rotation) %
                                                  std::max<std::int64_t>(order.samples, 1));
  return rotation - rotation % std::clamp<std::int64_t>(std::max(order.neighbours, order.chunk_samples), 1,
                                                        run_length_of(order));
}

}  // namespace

std::int64_t run_length_of(const Order& order) {
  const std::int64_t together = kept_together(order);
  return std::max<std::int64_t>(1, std::min(order.block_size, order.samples) / runs_per_block / together) *
         together;
}

EpochPlan::EpochPlan(const Order& order, std::int64_t epoch, const Batching& batching, std::int64_t rank,
                     std::span<const Progress> history)
    : order_(order),
      epoch_(epoch),
      rank_(rank),
      run_length_(run_length_of(order)),
      runs_(order.samples / run_length_, epoch_key(order.seed, epoch, Purpose::sequence)),
      rotation_(rotation_of(order, epoch)) {
  if (order.samples < 0 || order.block_size < 0)
    refuse("The sample count and block_size cannot be negative.");
  if (has_blocks() && !order.shuffle) refuse("block_size needs shuffle=True.");
  if (history.size() > max_history)
    refuse("An epoch can change its batching at most ", max_history, " times.");
  std::int64_t left = order.samples;
  const auto add_level = [&](const Progress& progress) {
    // One process reading in order gets exactly torch's batches.
    const Partition partition(left, progress.batching, order.shuffle || progress.batching.world_size > 1);
    if (progress.steps < 0 || progress.steps > partition.steps()) {
      refuse("The state has done ", progress.steps, " steps of an epoch of ", partition.steps(), '.');
    }
    levels_.push_back({progress.batching, partition, left, progress.steps});
    left -= partition.used_below(progress.batching.world_size, progress.steps);
  };
  std::vector<Progress> levels(history.begin(), history.end());
  levels.push_back({batching, 0});
  if (order.budget) {
    budget_ = std::make_shared<const BudgetPlan>(order, epoch, levels, rank);
    left = budget_->steps() * batching.world_size;
    levels = {{{batching.world_size, 1, batching.tail}, 0}};
  }
  for (const Progress& progress : levels) add_level(progress);
  if (rank < 0 || rank >= batching.world_size) {
    refuse("rank must be in [0, ", batching.world_size, "), got ", rank, '.');
  }
}

Permutation EpochPlan::block_order(std::size_t level, std::int64_t rank, std::int64_t block) const {
  const Partition& partition = levels_[level].partition;
  const std::int64_t share = partition.used(rank, partition.steps());
  const std::uint64_t key = derive_key(epoch_key(order_.seed, epoch_, Purpose::block), level);
  return {std::min(order_.block_size, share - block * order_.block_size),
          derive_key(derive_key(key, rank), block)};
}

// Positions in this rank's sequence, to slots on the last level's sequence.
void EpochPlan::fill_slots(std::int64_t position, std::span<std::int64_t> slots, Scrambler scramble) const {
  const Partition& shares = partition();
  while (!slots.empty()) {
    std::int64_t count = std::ssize(slots);
    if (has_blocks()) {
      const std::int64_t within = position % order_.block_size;
      count = std::min(count, order_.block_size - within);
      std::iota(slots.begin(), slots.begin() + count, within);
      block_order(levels_.size() - 1, rank_, position / order_.block_size)
          .apply(slots.data(), count, scramble);
      const std::int64_t start = shares.used_below(rank_, shares.steps()) + position - within;
      for (std::int64_t& slot : slots.first(count)) slot += start;
    } else {
      const std::int64_t step = shares.step_at(rank_, position);
      count = std::min(count, shares.used(rank_, step + 1) - position);
      const std::int64_t dealt = shares.used_below(batching().world_size, step) +
                                 shares.used_below(rank_, step + 1) - shares.used_below(rank_, step);
      std::iota(slots.begin(), slots.begin() + count, dealt + position - shares.used(rank_, step));
    }
    position += count;
    slots = slots.subspan(count);
  }
}

// A slot on the sequence that `level` left behind, to the slot on that level's own sequence.
std::int64_t EpochPlan::slot_before(std::size_t level, std::int64_t slot) const {
  const auto& [batching, shares, samples, done] = levels_[level];
  const std::int64_t unused = slot + shares.used_below(batching.world_size, done);
  if (!has_blocks() || unused >= samples - shares.dropped()) return unused;
  const auto left_below = [&](std::int64_t rank) {
    const Level& at = levels_[level];
    return at.partition.used_below(rank, at.partition.steps()) - at.partition.used_below(rank, at.steps_done);
  };
  std::int64_t rank = 0;
  for (std::int64_t above = batching.world_size; above - rank > 1;) {
    const std::int64_t middle = (rank + above) / 2;
    (left_below(middle) <= slot ? rank : above) = middle;
  }
  const std::int64_t used = shares.used(rank, done);
  std::int64_t position = used + slot - left_below(rank);
  // Untouched blocks stay in sequence order, so that their runs are still read whole.
  if (const std::int64_t start = position - position % order_.block_size; start < used) {
    position = start + block_order(level, rank, start / order_.block_size)(position - start);
  }
  return shares.used_below(rank, shares.steps()) + position;
}

void EpochPlan::to_samples(std::span<std::int64_t> slots, Scrambler scramble) const {
  for (std::size_t level = levels_.size() - 1; level-- > 0;) {
    for (std::int64_t& slot : slots) slot = slot_before(level, slot);
  }
  if (!order_.shuffle || (order_.is_mix && !has_blocks())) return;
  if (run_length_ == 1) {
    runs_.apply(slots.data(), std::ssize(slots), scramble);
    return;
  }
  for (std::int64_t& slot : slots) {
    const std::int64_t run = slot / run_length_;
    // The last, short run stays in place. The rotation moves it, and so what "drop" drops, each epoch.
    if (run < order_.samples / run_length_) slot += (runs_(run) - run) * run_length_;
    slot = (slot + rotation_) % order_.samples;
  }
}

std::vector<std::int64_t> EpochPlan::indices_of(std::int64_t step) const {
  std::vector<std::int64_t> indices(budget_ ? 0 : start_of(step + 1) - start_of(step));
  budget_ ? budget_->deal(step, indices) : fill(start_of(step), indices);
  return indices;
}

void EpochPlan::fill(std::int64_t position, std::span<std::int64_t> indices, Scrambler scramble) const {
  if (budget_) throw std::logic_error("The samples of a budget are dealt by its own plan.");
  if (position < 0 || position + std::ssize(indices) > start_of(steps())) {
    throw std::out_of_range("These positions lie outside the epoch.");
  }
  const std::int64_t own = partition().used(rank_, steps());
  const std::int64_t count = std::clamp<std::int64_t>(own - position, 0, std::ssize(indices));
  fill_slots(position, indices.first(count), scramble);
  for (std::int64_t i = count; i < std::ssize(indices); ++i) {
    indices[i] = (rank_ * batching().batch_size + position + i - own) % levels_.back().samples;
  }
  to_samples(indices, scramble);
  for (std::int64_t& repeat : indices.subspan(count)) repeat = ~repeat;
}

}  // namespace fastshard
