#pragma once

#include "fastshard/dataset/dataset.hpp"
#include "fastshard/sampling/drawing.hpp"
#include "fastshard/sampling/random.hpp"

namespace fastshard {

class Shares;
class PackedRows;

// Datasets joined, subsetted, mixed and weighted. A sample has an index in the collection, and a number: its
// place in all the collection's datasets laid end to end. Augmentation follows the number.
//
// An index leads first to a slot in the members laid end to end. A member is a dataset, or the places of a
// mixed, weighted or packed epoch. Without those, a slot is a number.
class Collection {
 public:
  Collection(std::shared_ptr<const Dataset> dataset);  // Implicit: a dataset is a collection of itself.
  static Collection join(const std::vector<Collection>& collections);
  Collection subset(std::span<const std::int64_t> indices) const;
  // The subset first, first + step, ..., in constant memory.
  Collection slice(std::int64_t first, std::int64_t step, std::int64_t count) const;
  // An epoch of `length` samples, by default as many as the collections hold, which they share by weight.
  static Collection mix(const std::vector<Collection>& collections, const std::vector<double>& weights = {},
                        std::optional<std::int64_t> length = {});
  static Collection mix(std::vector<Collection> collections, std::shared_ptr<const Shares> shares,
                        std::optional<std::int64_t> length);
  // The same with a weight for each of this collection's samples.
  Collection weighted(std::span<const double> weights, std::optional<std::int64_t> length = {}) const;
  Collection weighted(std::shared_ptr<const Shares> shares, std::optional<std::int64_t> length) const;
  // Rows of that length which hold whole samples, or with `split` samples that run on from row to row. An
  // index is then a row's.
  Collection packed(std::int64_t length, bool split = false) const;
  // With its mixes and packs drawing so.
  Collection drawn(const Drawing& drawing) const;
  // The drawing's seed for the mix that is this member of a collection.
  static std::uint64_t seed_of_member(std::uint64_t seed, std::int64_t member) {
    return member == 0 ? seed : derive_key(~seed, member);
  }
  // How a loader with this order draws them.
  Drawing drawing_for(std::uint64_t seed, bool shuffle, std::int64_t block_size) const;

  // What all its rows have in common, if it is packed.
  struct Rows {
    std::int64_t length = 0;  // 0 unless it is.
    bool split = false;
    std::int64_t typical_samples = 1;
    std::int64_t most_samples = 1;
    std::int64_t neighbours = 1;
  };
  const Rows& rows() const { return rows_; }
  bool is_mix() const { return is_mix_; }
  bool changes_with_epoch() const { return changes_with_epoch_; }  // Whether an index's sample does.
  std::int64_t size() const { return run_starts_.total(); }
  const std::vector<std::shared_ptr<const Dataset>>& datasets() const { return datasets_; }
  std::uint64_t fingerprint() const { return digest(1 << 20); }
  // As in the states of 0.1.0, which spelled out long ranges too.
  std::uint64_t full_fingerprint() const { return digest(size()); }
  // The indices sorted by slot; empty if they are in that order already.
  std::vector<std::int64_t> stored_order() const;

  // `planned` is an index, or its complement for a repeat.
  Pick pick(std::int64_t planned, std::int64_t epoch = 0) const {
    if (changes_with_epoch_) return pick_in_epoch(planned, epoch);
    const std::int64_t number = slot_of(planned < 0 ? ~planned : planned);
    const std::int64_t dataset = dataset_starts_.find(number);
    return {dataset, number - dataset_starts_.start(dataset), number, std::nullopt, planned < 0};
  }
  // The same for the samples of a packed row, of which `pick` gives the first. It appends them, and what the
  // row holds of each.
  void unpack(std::int64_t planned, std::int64_t epoch, std::vector<Pick>& picks,
              std::vector<Interval>& pieces) const;
  // The same for many, where that saves time: it is empty unless the collection changes with the epoch.
  std::vector<Pick> picks(std::span<const std::int64_t> planned, std::int64_t epoch) const;
  // Which of the collections that were last joined or mixed it comes from.
  std::int64_t source_of(const Pick& pick) const {
    return source_starts_.find(dataset_starts_.start(pick.dataset) + pick.sample);
  }
  // How many consecutive samples block shuffle should keep together.
  std::int64_t neighbours() const;
  std::int64_t chunk_samples() const;
  // Wraps a negative index, and throws std::out_of_range for a bad one.
  std::int64_t checked(std::int64_t index) const;

 private:
  struct Run {
    std::int64_t base;
    std::shared_ptr<const std::vector<std::int64_t>> numbers;  // Null for 0, 1, 2, ...
    std::int64_t first = 0;                                    // Which of those numbers it takes.
    std::int64_t step = 1;
    bool chosen = false;  // By a subset.

    std::int64_t number(std::int64_t index) const {
      index = first + index * step;
      return base + (numbers ? (*numbers)[index] : index);
    }
  };

  struct Blend;
  struct Member {
    std::shared_ptr<const Blend> blend;  // Null for a dataset.
    std::int64_t first_dataset;
    bool whole = true;  // No subset chooses among its places, so their order is free.
  };

  Collection() = default;
  Collection blended(std::shared_ptr<const Blend> blend) const;
  std::int64_t slot_of(std::int64_t index) const {
    const std::int64_t at = run_starts_.find(index);
    return runs_[at].number(index - run_starts_.start(at));
  }
  Pick pick_in_epoch(std::int64_t planned, std::int64_t epoch) const;
  void add_rows_of(const Collection& other);
  std::uint64_t with_blends(std::uint64_t digest) const;
  Collection without_samples() const;
  std::int64_t length_of(std::int64_t run) const {
    return run_starts_.start(run + 1) - run_starts_.start(run);
  }
  std::uint64_t digest(std::int64_t longest_spelled_out) const;
  bool is_in_stored_order() const;

  std::vector<std::shared_ptr<const Dataset>> datasets_;
  RangeIndex dataset_starts_;
  RangeIndex source_starts_;
  std::vector<Run> runs_;
  RangeIndex run_starts_;
  std::vector<Member> members_;
  RangeIndex member_starts_;
  Rows rows_;
  bool is_mix_ = false;
  bool changes_with_epoch_ = false;
};

}  // namespace fastshard
