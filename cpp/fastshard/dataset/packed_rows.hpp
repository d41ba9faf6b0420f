#pragma once

#include "fastshard/base/lru_cache.hpp"
#include "fastshard/dataset/sample_lengths.hpp"

namespace fastshard {

// Which samples each row of a packed dataset holds in an epoch. Thread-safe.
class PackedRows {
 public:
  PackedRows(const Collection& samples, std::int64_t length, bool split);

  const Collection& samples() const { return samples_; }
  std::int64_t length() const { return length_; }
  bool splits() const { return !packs_; }
  std::int64_t rows() const { return packs_ ? packs_->count() : (total_ + length_ - 1) / length_; }
  std::int64_t most_samples() const { return packs_ ? packs_->most_samples() : length_; }  // In a row.
  std::int64_t neighbours() const;  // How many consecutive rows share stored data.
  std::uint64_t fingerprint() const { return fingerprint_; }

  // Puts a row's samples into empty `indices`, and appends what it holds of each. An empty piece is all.
  void fill(std::int64_t row, const Drawing& drawing, std::int64_t epoch, std::vector<std::int64_t>& indices,
            std::vector<Interval>& pieces) const;

 private:
  class Stream;
  using Marks = std::shared_ptr<const std::vector<std::int64_t>>;

  void measure_for_splitting();

  Collection samples_;
  std::int64_t length_;
  SampleLengths lengths_;
  std::optional<Grouping> packs_;
  std::int64_t total_ = 0;  // Of the lengths, if samples are split.
  std::uint64_t fingerprint_ = 0;
  mutable PerProcess<LruCache<Marks>> marks_;  // Where every few samples start, for the latest epochs.
};

}  // namespace fastshard
