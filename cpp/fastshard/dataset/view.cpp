#include "fastshard/dataset/view.hpp"

#include <numeric>

#include "fastshard/base/out_of_memory.hpp"
#include "fastshard/sampling/random.hpp"

namespace fastshard {

View::View(std::shared_ptr<const Dataset> dataset)
    : datasets_{std::move(dataset)}, pieces_{{0, nullptr}}, members_{{nullptr, 0}} {
  member_starts_.append(datasets_[0]->size());
  dataset_starts_.append(datasets_[0]->size());
  source_starts_.append(datasets_[0]->size());
  piece_starts_.append(datasets_[0]->size());
}

View View::join(const std::vector<View>& views) {
  if (views.empty()) refuse("There are no datasets to join.");
  View joined;
  for (const View& view : views) {
    for (std::int64_t i = 0; i < view.piece_starts_.size(); ++i) {
      joined.pieces_.push_back(view.pieces_[i]);
      joined.pieces_.back().base += joined.member_starts_.total();
      joined.piece_starts_.append(view.length_of(i));
    }
    for (std::int64_t i = 0; i < view.member_starts_.size(); ++i) {
      joined.members_.push_back(view.members_[i]);
      joined.members_.back().first_dataset += std::ssize(joined.datasets_);
      joined.member_starts_.append(view.member_starts_.start(i + 1) - view.member_starts_.start(i));
    }
    joined.changes_with_epoch_ = joined.changes_with_epoch_ || view.changes_with_epoch_;
    joined.source_starts_.append(view.dataset_starts_.total());
    for (const auto& dataset : view.datasets_) {
      joined.datasets_.push_back(dataset);
      joined.dataset_starts_.append(dataset->size());
    }
  }
  return joined;
}

View View::without_samples() const {
  View view;
  view.datasets_ = datasets_;
  view.dataset_starts_ = dataset_starts_;
  view.source_starts_ = source_starts_;
  view.members_ = members_;
  for (Member& member : view.members_) member.whole = false;
  view.member_starts_ = member_starts_;
  view.changes_with_epoch_ = changes_with_epoch_;
  return view;
}

View View::subset(std::span<const std::int64_t> indices) const {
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
  View subset = without_samples();
  subset.pieces_.push_back({0, std::move(numbers), 0, 1, true});
  subset.piece_starts_.append(std::ssize(indices));
  return subset;
}

View View::slice(std::int64_t first, std::int64_t step, std::int64_t count) const {
  if (step == 0) refuse("A slice's step cannot be 0.");
  View slice = without_samples();
  while (count > 0) {
    const std::int64_t index = checked(first);
    const std::int64_t at = piece_starts_.find(index);
    const std::int64_t within = index - piece_starts_.start(at);
    const std::int64_t taken =
        std::min(count, (step > 0 ? (length_of(at) - 1 - within) / step : within / -step) + 1);
    const Piece& piece = pieces_[at];
    slice.pieces_.push_back({piece.base, piece.numbers, piece.first + within * piece.step,
                             taken > 1 ? piece.step * step : 1, true});
    slice.piece_starts_.append(taken);
    first += taken * step;
    count -= taken;
  }
  return slice;
}

std::int64_t View::neighbours() const {
  std::int64_t most = 1;
  for (const auto& dataset : datasets_) most = std::max(most, dataset->neighbours());
  return most;
}

std::int64_t View::chunk_samples() const {
  std::int64_t most = 1;
  for (const auto& dataset : datasets_) most = std::max(most, dataset->chunk_samples());
  return most;
}

std::int64_t View::checked(std::int64_t index) const {
  if (index < -size() || index >= size()) {
    throw std::out_of_range(
        concat("Index ", index, " is out of range for a dataset of ", size(), " samples."));
  }
  return index < 0 ? index + size() : index;
}

std::uint64_t View::digest(std::int64_t longest_spelled_out) const {
  std::uint64_t digest = 0;
  for (const auto& dataset : datasets_) digest = derive_key(digest, dataset->fingerprint());
  for (std::int64_t at = 0; at < piece_starts_.size(); ++at) {
    const Piece& piece = pieces_[at];
    if (!piece.chosen) continue;
    if (!piece.numbers && size() > longest_spelled_out) {
      for (const std::int64_t value : {piece.number(0), piece.step, ~length_of(at)})
        digest = derive_key(digest, value);
      continue;
    }
    for (std::int64_t i = 0; i < length_of(at); ++i) digest = derive_key(digest, piece.number(i));
  }
  return with_blends(digest);
}

bool View::is_in_stored_order() const {
  std::int64_t last = 0;
  for (std::int64_t at = 0; at < piece_starts_.size(); ++at) {
    const Piece& piece = pieces_[at];
    const std::int64_t leap =
        piece.numbers ? 1 : std::max<std::int64_t>(length_of(at) - 1, 1);  // A range's ends tell.
    for (std::int64_t i = 0; i < length_of(at); i += leap) {
      if (std::exchange(last, piece.number(i)) > piece.number(i)) return false;
    }
  }
  return true;
}

std::vector<std::int64_t> View::stored_order() const {
  if (is_in_stored_order()) return {};
  std::vector<std::int64_t> order = allocating(
      size() * 8, [] { return "a Subset's stored order"; }, "Sort its indices, leave block_size out",
      [&] { return std::vector<std::int64_t>(size()); });
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::int64_t index) { return slot_of(index); });
  return order;
}

}  // namespace fastshard
