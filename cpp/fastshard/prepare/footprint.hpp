#pragma once

#include "fastshard/dataset/field_layout.hpp"

namespace fastshard {

// Stored elements, counted from a sample's first row and its origins: rows first, and then each cut axis.
using Block = std::array<Interval, 1 + max_cut_axes>;

// Which stored elements a field shows, and where in its output. A resized value stands for the element under
// its centre.
class Footprint {
 public:
  Footprint() = default;  // Of an output that is not stored.
  explicit Footprint(const FieldLayout& field);

  // Sorted, and apart from each other. A drawn step is taken for the lowest.
  const std::vector<Interval>& steps() const { return steps_; }
  // Empty along a cut axis that the field lacks.
  const Interval& along(int axis) const { return spans_[axis]; }
  bool repeats() const { return repeats_; }  // Whether it picks an entry twice.

  // Values shaped (any, channels, inner).
  struct Gathered {
    std::int64_t size;
    std::int64_t inner;
  };
  std::int64_t inner() const { return channels_ ? lines_[*channels_].stride : 1; }  // Of a whole sample.
  // Copies the values of one sample that show the block, and of repeated ones the first. Channels that are
  // cut and lie outside it are NaN. The block must lie within what the field shows.
  template <class T>
  Gathered gather(const Block& block, const T* from, T* to) const;

 private:
  struct Line {
    int axis;  // Of a block, or -1.
    std::int64_t start;
    std::int64_t extent;
    std::int64_t stride = 1;
    Shape shown = {};  // In place of start, start + 1, ... Repeats are -1.

    bool shows(std::int64_t entry, const Block& block) const;
    std::int64_t count_in(const Block& block) const;
  };

  template <class T>
  T* gather_lines(std::span<const Line> lines, const Block& block, const T* from, T* to) const;

  std::vector<Line> lines_;
  std::optional<std::size_t> channels_;  // Its line.
  std::vector<Interval> steps_;
  Block spans_ = {};
  bool repeats_ = false;
};

// Any indices, as sorted intervals that are apart from each other.
std::vector<Interval> intervals_of(Shape indices);

}  // namespace fastshard
