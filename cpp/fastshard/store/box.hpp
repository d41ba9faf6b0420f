// A box is the part of a stored array that one sample needs. Axis 0 counts rows, and the rest are a row's.
#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "fastshard/files/shard_set.hpp"

namespace fastshard {

inline constexpr int max_moving_axes = 4;
using Coordinates = std::array<std::int64_t, max_moving_axes>;

struct Interval {
  std::int64_t start = 0;
  std::int64_t extent = 0;

  std::int64_t end() const { return start + extent; }
  bool operator==(const Interval&) const = default;
};

// What all boxes of one input have in common.
struct Region {
  struct Axis {
    Interval span;                      // On a moving axis, 0 and the largest extent that a box may have.
    std::vector<std::int64_t> indices;  // Rising offsets from the span's start, 0 first. Empty for all of it.
    int moving = -1;                    // Its place in a box's `moved`, if the draw places it.

    std::int64_t count() const { return indices.empty() ? span.extent : std::ssize(indices); }
  };

  Region(const Array& whole, std::vector<Axis> sides) : array(&whole), axes(std::move(sides)) {
    for (int axis = 0; axis < std::ssize(axes); ++axis) {
      bytes = checked_product(bytes, axes[axis].count());
      moves = moves || axes[axis].moving >= 0;
      if (axes[axis].moving >= 0) moving_axes.push_back(axis);
      if (axes[axis].moving < 0 && axes[axis].span.start != 0) shifted_axes.push_back(axis);
      if (!axes[axis].indices.empty()) indexed |= std::uint64_t{1} << axis;
    }
  }

  const Array* array;
  std::vector<Axis> axes;
  std::int64_t bytes = size_of(array->dtype);  // Of the largest box.
  bool moves = false;
  std::vector<int> moving_axes;
  std::vector<int> shifted_axes;  // Of the others, those on which boxes do not start at 0.
  std::uint64_t indexed = 0;      // A bit for each axis with indices.
  bool varies = false;            // Its boxes may be much smaller than the largest.
  // Set if a box's rows may run on into the next files. It has the boxes of their runs in one file.
  std::shared_ptr<const Region> runs;
};

// A store is given none that is empty. It lies inside one segment, unless its region has `runs`.
struct Box {
  const Region* region;
  const Segment* segment;
  std::int64_t row;  // Of the segment. Indices along axis 0 count from here.
  std::array<Interval, max_moving_axes> moved;
  std::int64_t rows = endless;  // Of its sequence, if those count.

  static constexpr std::int64_t endless = std::numeric_limits<std::int64_t>::max() / 4;

  // What there is along an axis, of which it is a part.
  std::int64_t whole(int axis) const { return axis == 0 ? rows : segment->shape[axis]; }
  // In the segment's own indices.
  Interval span(int axis) const {
    const Region::Axis& side = region->axes[axis];
    const Interval& own = side.moving >= 0 ? moved[side.moving] : side.span;
    return {own.start + (axis == 0 ? row : 0), own.extent};
  }
  std::int64_t bytes() const {
    if (!region->moves) return region->bytes;
    std::int64_t found = size_of(region->array->dtype);
    for (int axis = 0; axis < std::ssize(region->axes); ++axis) found *= count(axis);
    return found;
  }
  std::int64_t most_bytes() const { return region->varies ? bytes() : region->bytes; }  // Quicker.
  std::int64_t count(int axis) const {
    const Region::Axis& side = region->axes[axis];
    return side.moving >= 0 ? moved[side.moving].extent : side.count();
  }
  std::int64_t segment_index() const { return segment - region->array->segments.data(); }
  // Of its first element, in the segment's file or inflated member.
  std::int64_t offset() const {
    std::int64_t offset = fixed_offset(*region, *segment, row);
    for (const int axis : region->moving_axes)
      offset += moved[region->axes[axis].moving].start * segment->strides[axis];
    if (!segment->runs || region->axes[0].moving < 0) return offset;
    return offset + gaps_between(*segment, row, span(0).start);
  }
  // The same with every moving axis at 0.
  static std::int64_t fixed_offset(const Region& region, const Segment& segment, std::int64_t row) {
    std::int64_t offset = segment.offset_of(row);
    for (const int axis : region.shifted_axes) {
      offset += region.axes[axis].span.start * segment.strides[axis];
      if (axis == 0 && segment.runs) offset += gaps_between(segment, row, row + region.axes[0].span.start);
    }
    return offset;
  }
  // The bytes between the runs that lie between two rows.
  static std::int64_t gaps_between(const Segment& segment, std::int64_t from, std::int64_t to) {
    return from == to ? 0
                      : segment.offset_of(to) - segment.offset_of(from) - (to - from) * segment.strides[0];
  }
};

// A box's elements in memory.
struct BoxView {
  const std::byte* data = nullptr;        // The first.
  const std::int64_t* strides = nullptr;  // In bytes, for each axis.
  std::uint64_t packed = 0;  // A bit for each axis whose indices lie side by side, not at their offsets.
  bool c_order = true;       // Strides fall from axis to axis, and the last is one element.
  bool big_endian = false;
  const BoxView* runs = nullptr;  // In place of all that, for a box in several files that was read ahead.

  static BoxView in_place(const std::byte* base, const Box& box) {
    const Segment& segment = *box.segment;
    return {base + box.offset(), segment.strides.data(), 0, segment.c_order, segment.big_endian};
  }
  // Whether the kernels can read it as it is.
  bool is_plain() const { return c_order && !big_endian; }
  // How many strides from its first lies the index that is `index` after the start of the box.
  std::int64_t place(const Region& region, int axis, std::int64_t index) const {
    const std::vector<std::int64_t>& indices = region.axes[axis].indices;
    if (indices.empty() || (packed >> axis & 1) == 0) return index;
    return std::ranges::lower_bound(indices, index) - indices.begin();
  }
  // Of a box's `entry`th index along an axis.
  std::int64_t offset(const Region& region, int axis, std::int64_t entry) const {
    const std::vector<std::int64_t>& indices = region.axes[axis].indices;
    return strides[axis] * (indices.empty() || (packed >> axis & 1) != 0 ? entry : indices[entry]);
  }
};

}  // namespace fastshard
