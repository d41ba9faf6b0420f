#include "fastshard/sample/view.hpp"

#include <numeric>

#include "fastshard/sampling/random.hpp"

namespace fastshard {

View::View(std::shared_ptr<const Dataset> dataset) : datasets_{std::move(dataset)}, pieces_{{0, nullptr}} {
  dataset_starts_.append(datasets_[0]->size());
  piece_starts_.append(datasets_[0]->size());
}

View View::join(const std::vector<View>& views) {
  if (views.empty()) refuse("There are no datasets to join.");
  View joined;
  for (const View& view : views) {
    for (std::int64_t i = 0; i < view.piece_starts_.size(); ++i) {
      const std::int64_t length = view.piece_starts_.start(i + 1) - view.piece_starts_.start(i);
      joined.pieces_.push_back(
          {view.pieces_[i].base + joined.dataset_starts_.total(), view.pieces_[i].numbers});
      joined.piece_starts_.append(length);
    }
    for (const auto& dataset : view.datasets_) {
      joined.datasets_.push_back(dataset);
      joined.dataset_starts_.append(dataset->size());
    }
  }
  return joined;
}

View View::subset(std::span<const std::int64_t> indices) const {
  auto numbers = std::make_shared<std::vector<std::int64_t>>();
  numbers->reserve(indices.size());
  for (const std::int64_t index : indices) numbers->push_back(number_of(checked(index)));
  View subset;
  subset.datasets_ = datasets_;
  subset.dataset_starts_ = dataset_starts_;
  if (!indices.empty()) {
    subset.pieces_.push_back({0, std::move(numbers)});
    subset.piece_starts_.append(std::ssize(indices));
  }
  return subset;
}

std::int64_t View::checked(std::int64_t index) const {
  if (index < -size() || index >= size()) {
    throw std::out_of_range(
        concat("Index ", index, " is out of range for a dataset of ", size(), " samples."));
  }
  return index < 0 ? index + size() : index;
}

std::uint64_t View::fingerprint() const {
  std::uint64_t digest = 0;
  for (const auto& dataset : datasets_) digest = derive_key(digest, dataset->fingerprint());
  for (const Piece& piece : pieces_) {
    if (!piece.numbers) continue;
    for (const std::int64_t number : *piece.numbers) digest = derive_key(digest, piece.base + number);
  }
  return digest;
}

std::vector<std::int64_t> View::stored_order() const {
  const auto is_sorted = [](const Piece& piece) {
    return !piece.numbers || std::ranges::is_sorted(*piece.numbers);
  };
  if (std::ranges::all_of(pieces_, is_sorted)) return {};
  std::vector<std::int64_t> order(size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::int64_t index) { return number_of(index); });
  return order;
}

}  // namespace fastshard
