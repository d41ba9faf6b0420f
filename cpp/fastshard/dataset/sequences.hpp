// Rows that are divided into episodes or documents.
#pragma once

#include <map>

#include "fastshard/dataset/varying.hpp"

namespace fastshard {

// Where each sequence starts. It holds 8 bytes for each. Immutable.
class Boundaries {
 public:
  // `starts` begins with 0 and closes with the last sequence's end. Throws if it falls.
  explicit Boundaries(std::vector<std::int64_t> starts);
  static std::shared_ptr<const Boundaries> from_ends(std::span<const std::int64_t> ends);
  static std::shared_ptr<const Boundaries> from_lengths(std::span<const std::int64_t> lengths);

  std::int64_t count() const { return std::ssize(starts_) - 1; }
  std::int64_t total() const { return starts_.back(); }
  Interval rows(std::int64_t sequence) const {
    return {starts_[sequence], starts_[sequence + 1] - starts_[sequence]};
  }
  void prefetch(std::int64_t sequence) const { __builtin_prefetch(&starts_[sequence]); }
  std::int64_t sequence_of(std::int64_t row) const {
    return std::ranges::upper_bound(starts_, row) - starts_.begin() - 1;
  }
  const std::vector<std::int64_t>& starts() const { return starts_; }
  const Varying& lengths() const { return lengths_; }
  std::uint64_t fingerprint() const { return fingerprint_; }

 private:
  std::vector<std::int64_t> starts_;
  Varying lengths_;
  std::uint64_t fingerprint_ = 0;
};

struct Sequences {
  // By array name. Those under "" serve all other arrays that have their total. An array that has none needs
  // one row for each sequence.
  std::map<std::string, std::shared_ptr<const Boundaries>> boundaries;
  std::int64_t before = 0;  // How many steps a window may stick out of its sequence.
  std::int64_t after = 0;
};

}  // namespace fastshard
