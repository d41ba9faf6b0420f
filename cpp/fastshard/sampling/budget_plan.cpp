#include "fastshard/sampling/budget_plan.hpp"

namespace fastshard {

BudgetPlan::BudgetPlan(const Order& order, std::int64_t epoch, std::span<const Progress> levels,
                       std::int64_t rank)
    : groups_(order.budget),
      shuffle_(order.shuffle),
      blocks_(order.block_size > 0),
      key_(epoch_key(order.seed, epoch, Purpose::groups)),
      rank_(rank) {
  const std::vector<std::int64_t>& starts = groups_->section_starts();
  const Permutation sections(std::ssize(starts) - 1, derive_key(key_, 0));
  for (std::int64_t at = 0, place = 0; blocks_ && at < std::ssize(starts) - 1; ++at) {
    const std::int64_t section = sections_.emplace_back(sections(at));
    section_starts_.push_back(std::exchange(place, place + starts[section + 1] - starts[section]));
  }
  for (const auto& [batching, done] : levels) {
    if (batching.tail == Tail::pad)
      refuse("tail='pad' fills batches up to batch_size, which a budget replaces. Use 'exact' or 'drop'.");
    const std::int64_t shares = levels_.empty() ? groups_->count() : left_by(levels_.back());
    const std::int64_t steps = Partition(shares, {batching.world_size, 1, batching.tail}, false).steps();
    if (done < 0 || done > steps) refuse("The state has done ", done, " steps of an epoch of ", steps, '.');
    levels_.push_back({batching.world_size, steps, done, shares});
    even_out(levels_.size() - 1);
  }
}

// Neighbouring groups have like lengths, so those of one step stay together.
std::int64_t BudgetPlan::group_at(std::int64_t place) const {
  if (!shuffle_) return place;
  if (blocks_) {
    const std::int64_t at = std::ranges::upper_bound(section_starts_, place) - section_starts_.begin() - 1;
    const std::int64_t* const starts = &groups_->section_starts()[sections_[at]];
    return starts[0] +
           Permutation(starts[1] - starts[0], derive_key(key_, ~starts[0]))(place - section_starts_[at]);
  }
  const std::int64_t count = groups_->count();
  const std::int64_t ranks = levels_[0].ranks;
  if (const std::int64_t step = place / ranks; step < count / ranks)
    place = Permutation(count / ranks, derive_key(key_, 1))(step) * ranks +
            (place + static_cast<std::int64_t>(mix(key_ + step) % ranks)) % ranks;
  return (place + static_cast<std::int64_t>(derive_key(key_, 2) % count)) % count;
}

std::int64_t BudgetPlan::left_by(const Level& level) const {
  const auto& [ranks, steps, done, shares, splits] = level;
  if (!blocks_ || shares >= ranks * steps) return std::max<std::int64_t>(shares - ranks * done, 0);
  return shares / steps * (steps - done) + std::max<std::int64_t>(shares % steps - done, 0);
}

BudgetPlan::Share BudgetPlan::uneven_share(std::size_t level, std::int64_t place) const {
  if (level == 0) {
    const std::int64_t group = group_at(place);
    return {group, 0, groups_->samples_in(group)};
  }
  const Level& before = levels_[level - 1];
  const std::int64_t left = before.steps - before.done;
  const std::int64_t ranks_begun = blocks_ && place < before.ranks * left ? place / left + 1 : before.ranks;
  return even_share(level - 1, place + ranks_begun * before.done);
}

BudgetPlan::Share BudgetPlan::even_share(std::size_t level, std::int64_t place) const {
  const Level& own = levels_[level];
  if (place >= own.shares) {
    const Share repeated = even_share(level, place % own.shares);
    return {repeated.group, repeated.first, 1, true};
  }
  const auto next = std::ranges::upper_bound(own.splits, place, {}, &Split::after);
  if (next == own.splits.begin()) return uneven_share(level, place);
  const auto [before, after, parts] = next[-1];
  const std::int64_t part = place - after;
  if (part >= parts) return uneven_share(level, before + part - parts + 1);
  const Share whole = uneven_share(level, before);
  const std::int64_t first = whole.count * part / parts;
  return {whole.group, whole.first + first, whole.count * (part + 1) / parts - first};
}

// It halves as many as it can before it cuts any in three, and so on, since tiny batches train badly.
void BudgetPlan::even_out(std::size_t level) {
  Level& own = levels_[level];
  std::int64_t missing = own.ranks * own.steps - own.shares;
  std::vector<std::int64_t> counts;
  for (std::int64_t place = own.shares; place-- > 0 && missing > 0;) {
    const std::int64_t count = uneven_share(level, place).count;
    if (count < 2) continue;
    own.splits.push_back({place, 0, 2});
    counts.push_back(count);
    --missing;
  }
  for (std::int64_t before = missing + 1; missing > 0 && std::exchange(before, missing) > missing;) {
    for (std::size_t i = 0; i < counts.size() && missing > 0; ++i) {
      if (own.splits[i].parts == counts[i]) continue;
      ++own.splits[i].parts;
      --missing;
    }
  }
  std::ranges::reverse(own.splits);
  std::int64_t added = 0;
  for (Split& split : own.splits) split.after = split.before + std::exchange(added, added + split.parts - 1);
  own.shares += added;
}

BudgetPlan::Share BudgetPlan::share_at(std::int64_t step) const {
  const Level& own = levels_.back();
  if (step < 0 || step >= own.steps) throw std::out_of_range("This step lies outside the epoch.");
  return even_share(levels_.size() - 1, blocks_ ? rank_ * own.steps + step : step * own.ranks + rank_);
}

std::int64_t BudgetPlan::dropped() const {
  const Level& own = levels_.back();
  std::int64_t count = 0;
  for (std::int64_t place = own.ranks * own.steps; place < own.shares; ++place)
    count += even_share(levels_.size() - 1, place).count;
  return count;
}

std::int64_t BudgetPlan::repeated() const {
  const Level& own = levels_.back();
  return std::max<std::int64_t>(own.ranks * own.steps - own.shares, 0);
}

void BudgetPlan::deal(std::int64_t step, std::vector<std::int64_t>& samples) const {
  const Share share = share_at(step);
  const std::int64_t start = std::ssize(samples);
  groups_->deal(share.group, shuffle_ ? std::optional(derive_key(key_, 3)) : std::nullopt, samples);
  samples.erase(samples.begin() + start, samples.begin() + start + share.first);
  samples.resize(start + share.count);
  if (share.repeat) samples.back() = ~samples.back();
}

}  // namespace fastshard
