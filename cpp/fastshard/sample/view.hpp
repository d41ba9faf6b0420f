#pragma once

#include "fastshard/sample/dataset.hpp"

namespace fastshard {

// Datasets joined and subsetted. A sample has an index in the view, and a number: its place in all the
// view's datasets laid end to end. Augmentation follows the number.
class View {
 public:
  struct Sample {
    std::int64_t number;
    std::int64_t dataset;
    std::int64_t index;  // In that dataset.
  };

  View(std::shared_ptr<const Dataset> dataset);  // Implicit: a dataset is a view of itself.
  static View join(const std::vector<View>& views);
  View subset(std::span<const std::int64_t> indices) const;

  std::int64_t size() const { return piece_starts_.total(); }
  const std::vector<std::shared_ptr<const Dataset>>& datasets() const { return datasets_; }
  std::uint64_t fingerprint() const;
  // The indices sorted by number; empty if they are in that order already.
  std::vector<std::int64_t> stored_order() const;

  std::int64_t number_of(std::int64_t index) const {
    const std::int64_t at = piece_starts_.find(index);
    const Piece& piece = pieces_[at];
    index -= piece_starts_.start(at);
    return piece.base + (piece.numbers ? (*piece.numbers)[index] : index);
  }
  Sample sample_at(std::int64_t index) const {
    const std::int64_t number = number_of(index);
    const std::int64_t dataset = dataset_starts_.find(number);
    return {number, dataset, number - dataset_starts_.start(dataset)};
  }
  // Wraps a negative index, and throws std::out_of_range for a bad one.
  std::int64_t checked(std::int64_t index) const;

 private:
  struct Piece {
    std::int64_t base;
    std::shared_ptr<const std::vector<std::int64_t>> numbers;  // Null for 0, 1, 2, ...
  };

  View() = default;

  std::vector<std::shared_ptr<const Dataset>> datasets_;
  RangeIndex dataset_starts_;
  std::vector<Piece> pieces_;
  RangeIndex piece_starts_;
};

}  // namespace fastshard
