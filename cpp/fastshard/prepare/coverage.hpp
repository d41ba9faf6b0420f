// Which of a sample's elements count, so that overlapping tiles and windows count each stored one once.
//
// The samples are ordered by dataset, first row and origins, and an element belongs to the first that covers
// it. That is a pure function of the collection, so any thread or rank can work it out for any sample.
#pragma once

#include "fastshard/assembly/assembler.hpp"
#include "fastshard/prepare/footprint.hpp"

namespace fastshard {

std::vector<Footprint> footprints_of(std::span<const Output> outputs);

// What counts of one field of one sample.
struct Contribution {
  bool whole = true;
  std::vector<Block> blocks;  // Apart from each other. Empty for an output that is not stored.
};

// Immutable. It takes 16 bytes a sample if they are out of order, and else none.
class Coverage {
 public:
  // Random patches and the samples of mixes stand for a distribution, and lose only their padding.
  // Null if all of every sample counts.
  static std::unique_ptr<const Coverage> of(const Collection& collection);

  // For single samples of the collection.
  const Assembler& assembler() const { return *assembler_; }
  bool has_drawn_samples() const { return has_drawn_samples_; }

 private:
  friend class CoverageCursor;

  struct Place {
    std::int64_t dataset = 0;  // The first of the collection's that is this one.
    std::array<std::int64_t, 1 + max_cut_axes> at = {};

    auto operator<=>(const Place&) const = default;
  };
  struct Member {
    const Dataset* dataset;
    std::int64_t first;
    bool drawn;
    std::vector<Footprint> footprints;
  };

  explicit Coverage(const Collection& collection);
  bool is_drawn(const Pick& pick) const { return pick.visit || members_[pick.dataset].drawn; }
  Place place_of(const Pick& pick) const;
  Place place_of(const Pick& pick, const Patch& patch) const;
  Place place_at(std::int64_t position) const {
    return place_of(collection_.pick(order_.empty() ? position : order_[position]));
  }
  bool may_lose(bool in_order) const;
  bool find_order();
  void sort();

  Collection collection_;
  std::vector<Member> members_;
  std::unique_ptr<const Assembler> assembler_;
  bool has_drawn_samples_ = false;
  std::vector<std::int64_t> order_;      // The indices of samples that are not drawn. Empty for 0, 1, 2, ...
  std::vector<std::int64_t> positions_;  // Of each index in `order_`.
};

// Finds contributions, fastest for consecutive samples. One for each thread.
class CoverageCursor {
 public:
  explicit CoverageCursor(const Coverage& coverage) : coverage_(coverage) {}

  // Returns which of the collection's datasets the sample is from.
  std::int64_t move_to(std::int64_t index);
  const std::vector<Contribution>& contributions() const { return contributions_; }  // One for each output.

 private:
  using Place = Coverage::Place;
  struct Known {
    std::int64_t position = -1;
    Place place = {-1};
  };
  struct Search {
    const Footprint& footprint;
    std::optional<std::int64_t> static_from;  // The first position at which a shared array gives this row.
  };

  const Place& place_at(std::int64_t position);
  std::int64_t last_up_to(const Place& limit, std::int64_t end);
  std::optional<Block> find_cover(const Search& search, const Block& block, std::int64_t& position);
  void remove_rows_covered(std::int64_t position, Contribution& contribution);
  void remove_covered(const Search& search, std::int64_t position, Contribution& contribution);

  const Coverage& coverage_;
  Place place_;
  std::vector<Contribution> contributions_;
  std::vector<std::pair<Block, std::int64_t>> open_;  // With the last position that may cover each.
  std::vector<Known> places_ = std::vector<Known>(1024);
  std::array<Known, 1 + max_cut_axes> limits_ = {};  // The last search along each axis, and its result.
};

}  // namespace fastshard
