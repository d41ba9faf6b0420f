// Samples of unequal size in groups that keep to a limit: the rows of a packed dataset, or the batches of a
// budget. The groups are laid out once, from the sizes alone, as places for samples of a class of like size.
// Each epoch deals a class's samples to its places. So the number of groups is constant, and what they hold
// is not. Saved states depend on all of this, so it may never change.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "fastshard/base/errors.hpp"

namespace fastshard {

// It holds 4 bytes for each sample, and up to 3 more for packs. Immutable.
class Grouping {
 public:
  enum class Kind : std::uint8_t {
    packs,   // As tightly as may be.
    joined,  // Like sizes together.
    padded,  // The same, and each counts as the largest of its group.
  };
  struct Sizes {
    std::int64_t count;
    // Gives the keys of consecutive samples. A key is a size from 1 to the limit, or a place in `extents`.
    std::function<void(std::int64_t first, std::span<std::int64_t> keys)> fill;
    std::int64_t highest_key;
    // For padding along several axes: the distinct extents with like ones adjacent, and the size of any.
    std::vector<Shape> extents = {};
    std::function<std::int64_t(const Shape&)> size_of = {};
  };
  static constexpr std::int64_t max_samples = 0xFFFFFFFF;

  // A group's samples come from one *section*, of about `section_samples` that lie in a few long runs.
  Grouping(const Sizes& sizes, Kind kind, std::int64_t limit, std::int64_t section_samples);

  std::int64_t count() const { return section_starts_.back(); }
  std::int64_t samples() const { return std::ssize(members_); }
  std::int64_t most_samples() const { return most_samples_; }  // In a group.
  std::int64_t samples_in(std::int64_t group) const;
  // The first group of each section, and then the end. Within one, groups of larger samples come first.
  const std::vector<std::int64_t>& section_starts() const { return section_starts_; }
  std::int64_t section_of(std::int64_t group) const;
  std::int64_t largest_section() const;  // In groups.
  std::uint64_t fingerprint() const { return fingerprint_; }

  // Appends a group's samples. Without a key, those of a class come in their own order.
  void deal(std::int64_t group, std::optional<std::uint64_t> key, std::vector<std::int64_t>& samples) const;

 private:
  class Builder;
  struct Class {
    std::uint32_t first;  // In `members_`.
    std::uint32_t count;
  };
  struct Places {
    std::uint32_t of_class;
    std::uint32_t copies;  // In each group.
    std::uint32_t first;   // Among those of the class.
  };
  // Consecutive groups that are alike.
  struct Pattern {
    std::uint32_t first_group;
    std::uint32_t first_places;
  };
  struct Section {
    std::vector<Class> classes;
    std::vector<Places> places;
    std::vector<Pattern> patterns;  // With one more that closes them.
  };
  struct Found {
    const Section& section;
    std::span<const Places> places;
    std::int64_t number;  // Among the groups of its pattern.
  };

  Found find(std::int64_t group) const;

  std::vector<std::uint32_t> members_;  // By section and class.
  std::vector<Section> sections_;
  std::vector<std::int64_t> section_starts_{0};
  std::int64_t most_samples_ = 0;
  std::uint64_t fingerprint_ = 0;
};

}  // namespace fastshard
