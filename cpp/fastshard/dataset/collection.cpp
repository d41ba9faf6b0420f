#include "fastshard/dataset/collection.hpp"

#include <numeric>

#include "fastshard/base/out_of_memory.hpp"
#include "fastshard/sampling/random.hpp"

namespace fastshard {

Collection::Collection(std::shared_ptr<const Dataset> dataset)
    : datasets_{std::move(dataset)}, runs_{{0, nullptr}}, members_{{nullptr, 0}} {
  member_starts_.append(datasets_[0]->size());
  dataset_starts_.append(datasets_[0]->size());
  source_starts_.append(datasets_[0]->size());
  run_starts_.append(datasets_[0]->size());
}

Collection Collection::join(const std::vector<Collection>& collections) {
  if (collections.empty()) refuse("There are no datasets to join.");
  Collection joined;
  for (const Collection& collection : collections) {
    joined.add_rows_of(collection);
    for (std::int64_t i = 0; i < collection.run_starts_.size(); ++i) {
      joined.runs_.push_back(collection.runs_[i]);
      joined.runs_.back().base += joined.member_starts_.total();
      joined.run_starts_.append(collection.length_of(i));
    }
    for (std::int64_t i = 0; i < collection.member_starts_.size(); ++i) {
      joined.members_.push_back(collection.members_[i]);
      joined.members_.back().first_dataset += std::ssize(joined.datasets_);
      joined.member_starts_.append(collection.member_starts_.start(i + 1) -
                                   collection.member_starts_.start(i));
    }
    joined.changes_with_epoch_ = joined.changes_with_epoch_ || collection.changes_with_epoch_;
    joined.source_starts_.append(collection.dataset_starts_.total());
    for (const auto& dataset : collection.datasets_) {
      joined.datasets_.push_back(dataset);
      joined.dataset_starts_.append(dataset->size());
    }
  }
  return joined;
}

void Collection::add_rows_of(const Collection& other) {
  if (other.datasets_.empty()) return;
  const Rows& theirs = other.rows_;
  if (!datasets_.empty() && rows_.length != theirs.length) {
    const auto text = [](std::int64_t length) {
      return length > 0 ? concat("packed to ", length) : "not packed";
    };
    refuse("Of datasets that are joined or mixed, one is ", text(rows_.length), " and another ",
           text(theirs.length), ". Pack all to one length.");
  }
  rows_ = {theirs.length, rows_.split || theirs.split,
           std::max(rows_.typical_samples, theirs.typical_samples),
           std::max(rows_.most_samples, theirs.most_samples), std::max(rows_.neighbours, theirs.neighbours)};
}

Collection Collection::without_samples() const {
  Collection collection;
  collection.rows_ = rows_;
  collection.datasets_ = datasets_;
  collection.dataset_starts_ = dataset_starts_;
  collection.source_starts_ = source_starts_;
  collection.members_ = members_;
  for (Member& member : collection.members_) member.whole = false;
  collection.member_starts_ = member_starts_;
  collection.changes_with_epoch_ = changes_with_epoch_;
  return collection;
}

Collection Collection::subset(std::span<const std::int64_t> indices) const {
  if (indices.empty()) return without_samples();
  const auto leaps = [&](std::int64_t index, std::int64_t next) {
    return checked(next) - checked(index) != checked(indices[1]) - checked(indices[0]) ||
           checked(next) == checked(index);
  };
  if (indices.size() > 1 && std::ranges::adjacent_find(indices, leaps) == indices.end())
    return slice(checked(indices[0]), checked(indices[1]) - checked(indices[0]), std::ssize(indices));
  auto numbers = std::make_shared<std::vector<std::int64_t>>();
  numbers->reserve(indices.size());
  for (const std::int64_t index : indices) numbers->push_back(slot_of(checked(index)));
  Collection subset = without_samples();
  subset.runs_.push_back({0, std::move(numbers), 0, 1, true});
  subset.run_starts_.append(std::ssize(indices));
  return subset;
}

Collection Collection::slice(std::int64_t first, std::int64_t step, std::int64_t count) const {
  if (step == 0) refuse("A slice's step cannot be 0.");
  Collection slice = without_samples();
  while (count > 0) {
    const std::int64_t index = checked(first);
    const std::int64_t at = run_starts_.find(index);
    const std::int64_t within = index - run_starts_.start(at);
    const std::int64_t taken =
        std::min(count, (step > 0 ? (length_of(at) - 1 - within) / step : within / -step) + 1);
    const Run& run = runs_[at];
    slice.runs_.push_back(
        {run.base, run.numbers, run.first + within * run.step, taken > 1 ? run.step * step : 1, true});
    slice.run_starts_.append(taken);
    first += taken * step;
    count -= taken;
  }
  return slice;
}

std::int64_t Collection::neighbours() const {
  std::int64_t most = 1;
  for (const auto& dataset : datasets_) most = std::max(most, dataset->neighbours());
  return most;
}

std::int64_t Collection::chunk_samples() const {
  if (rows_.length > 0) return rows_.neighbours;
  std::int64_t most = 1;
  for (const auto& dataset : datasets_) most = std::max(most, dataset->chunk_samples());
  return most;
}

std::int64_t Collection::checked(std::int64_t index) const {
  if (index < -size() || index >= size()) {
    throw std::out_of_range(
        concat("Index ", index, " is out of range for a dataset of ", size(), " samples."));
  }
  return index < 0 ? index + size() : index;
}

std::uint64_t Collection::digest(std::int64_t longest_spelled_out) const {
  std::uint64_t digest = 0;
  for (const auto& dataset : datasets_) digest = derive_key(digest, dataset->fingerprint());
  for (std::int64_t at = 0; at < run_starts_.size(); ++at) {
    const Run& run = runs_[at];
    if (!run.chosen) continue;
    if (!run.numbers && size() > longest_spelled_out) {
      for (const std::int64_t value : {run.number(0), run.step, ~length_of(at)})
        digest = derive_key(digest, value);
      continue;
    }
    for (std::int64_t i = 0; i < length_of(at); ++i) digest = derive_key(digest, run.number(i));
  }
  return with_blends(digest);
}

bool Collection::is_in_stored_order() const {
  std::int64_t last = 0;
  for (std::int64_t at = 0; at < run_starts_.size(); ++at) {
    const Run& run = runs_[at];
    const std::int64_t leap =
        run.numbers ? 1 : std::max<std::int64_t>(length_of(at) - 1, 1);  // A range's ends tell.
    for (std::int64_t i = 0; i < length_of(at); i += leap) {
      if (std::exchange(last, run.number(i)) > run.number(i)) return false;
    }
  }
  return true;
}

std::vector<std::int64_t> Collection::stored_order() const {
  if (is_in_stored_order()) return {};
  std::vector<std::int64_t> order = allocating(
      size() * 8, [] { return "a Subset's stored order"; }, "Sort its indices, leave block_size out",
      [&] { return std::vector<std::int64_t>(size()); });
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::int64_t index) { return slot_of(index); });
  return order;
}

}  // namespace fastshard
