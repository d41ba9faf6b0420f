#pragma once

#include "fastshard/assembly/collation.hpp"
#include "fastshard/assembly/prepared_dataset.hpp"
#include "fastshard/kernels/kernels.hpp"

namespace fastshard {

using Element = std::array<std::byte, 16>;

// What all batches of a collection have in common. A *row* of a batch is what one index gives: a sample, a
// packed row, or under a budget the whole batch. Immutable.
class BatchForm {
 public:
  struct Blanks {
    Element blank = {};
    std::optional<Element> first = {};
  };

  // `prepared` has an entry for each of the collection's datasets. Refuses what cannot be collated so.
  BatchForm(const Collection& collection, const std::vector<const PreparedDataset*>& prepared,
            Collation collation, const Grouping* budget, const Kernels& kernels);

  // False if each sample simply has its slot in tensors of one shape.
  bool needs_layout() const { return needs_layout_; }
  const Collation& collation() const { return collation_; }
  std::int64_t packed_length() const { return collection_.rows().length; }
  // These for each output.
  const std::vector<TensorType>& types() const { return types_; }  // Of a sample, in any dataset.
  std::vector<TensorType> row_types() const;
  const std::vector<std::int64_t>& row_bytes() const { return row_bytes_; }  // The most.
  std::uint64_t open(std::size_t output) const { return open_[output]; }
  Info info(std::size_t output) const { return prepared_[0]->dataset.outputs()[output].info; }
  // The output whose positions an Info counts, or over which a packed row spreads one of a fixed shape.
  std::size_t leader(std::size_t output) const;
  const OutputShape& shape(const Pick& pick, std::size_t output) const {
    return prepared_[pick.dataset]->regions.shapes()[output];
  }
  const Blanks& blanks(const Pick& pick, std::size_t output) const {
    return blanks_[pick.dataset * types_.size() + output];
  }
  // The extent that an open axis is padded to, in a batch whose largest sample has `extent`.
  std::int64_t padded(std::size_t output, std::size_t axis, std::int64_t extent) const;

  std::int64_t typical_samples() const { return typical_samples_; }  // These two of a row.
  std::int64_t typical_bytes() const { return typical_bytes_; }
  std::int64_t scratch_bytes() const { return scratch_bytes_; }  // For samples that are not made in place.
  // Why its samples cannot be stacked; empty if they can.
  std::string obstacle_to_stacking() const;
  std::string unequal(std::size_t output, const Pick& first, const Pick& second) const;
  [[noreturn]] void refuse_longer(std::size_t output, const Pick& pick) const;
  // Samples are checked as they are read, since a picture's size may be unknown until then.
  bool crops_may_not_fit() const { return crops_may_not_fit_; }
  void check_crops(const Pick& pick) const;

 private:
  void unite_datasets(const Kernels& kernels);
  void check() const;
  void check_sizes_to_pad_to() const;
  void measure(const Grouping* budget);

  const Collection& collection_;
  const std::vector<const PreparedDataset*>& prepared_;
  Collation collation_;
  std::vector<TensorType> types_;
  std::vector<std::uint64_t> open_;
  std::vector<Blanks> blanks_;
  std::vector<std::int64_t> row_bytes_;
  std::size_t first_open_ = 0;
  bool needs_layout_ = false;
  bool crops_may_not_fit_ = false;
  std::int64_t typical_samples_ = 1;
  std::int64_t typical_bytes_ = 0;
  std::int64_t scratch_bytes_ = 0;
};

}  // namespace fastshard
