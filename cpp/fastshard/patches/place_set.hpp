// A set of places in a scene, numbered in C order, from which to draw uniformly in bounded memory.
//
// It is kept as runs of consecutive numbers. When there are too many, short neighbours are merged: one of
// the two is kept, by a coin weighted with their sizes, and stands for both. So every part of the scene
// keeps its weight, and no place is ever given that is not in the set.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace fastshard {

class PlaceSet {
 public:
  struct Run {
    std::int64_t start;
    std::int64_t length;
    std::int64_t end_rank;  // How many places this run and those before it stand for.
  };

  PlaceSet() = default;
  explicit PlaceSet(std::vector<Run> runs) : runs_(std::move(runs)) {}

  std::int64_t size() const { return runs_.empty() ? 0 : runs_.back().end_rank; }
  std::span<const Run> runs() const { return runs_; }
  // `rank` is in [0, size()).
  std::int64_t at(std::int64_t rank) const;

 private:
  std::vector<Run> runs_;
};

class PlaceSetBuilder {
 public:
  // `key` decides the coins.
  PlaceSetBuilder(std::int64_t max_runs, std::uint64_t key) : max_runs_(max_runs), key_(key) {}

  void add(std::int64_t start, std::int64_t length) { add_stretch({start, length, length}); }
  void add(const PlaceSet& set);
  PlaceSet finish() const;

 private:
  struct Stretch {
    std::int64_t start;
    std::int64_t length;
    std::int64_t weight;
  };

  void add_stretch(const Stretch& stretch);
  void append(const Stretch& stretch);

  std::int64_t max_runs_;
  std::uint64_t key_;
  std::int64_t least_weight_ = 1;  // A lighter stretch is merged with the next.
  std::vector<Stretch> stretches_;
};

}  // namespace fastshard
