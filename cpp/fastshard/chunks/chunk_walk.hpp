#pragma once

#include "fastshard/base/portion.hpp"
#include "fastshard/chunks/chunked_array.hpp"
#include "fastshard/chunks/copy_box.hpp"

namespace fastshard::chunks {

// What is wanted along one axis of an array.
struct Selection {
  std::int64_t start = 0;
  std::int64_t count = 0;
  const std::int64_t* indices = nullptr;  // Offsets from the start; null for 0, 1, 2, ...
  std::int64_t step = 0;                  // Elements from each to the next, where they are put.
  bool reversed = false;                  // They are put from the last to the first.

  std::int64_t index(std::int64_t entry) const {
    return start + (indices != nullptr ? indices[entry] : entry);
  }
};

inline std::int64_t count_of(std::span<const Selection> box) {
  std::int64_t count = 1;
  for (const Selection& axis : box) count *= axis.count;
  return count;
}

// Goes through the parts of chunks that are selected. It can be used again, and then allocates nothing.
class ChunkWalk {
 public:
  // A selection for each axis, not empty and within the array.
  void start(const ChunkedArray& array, std::span<const Selection> box);
  // Leaves a portion of the steps, just after `start`. Returns false if that is none.
  bool narrow(Portion portion);
  bool next();

  std::int64_t chunk() const { return sum(&Overlap::chunk); }
  std::int64_t from() const { return sum(&Overlap::from); }  // Bytes from the chunk's first element.
  std::int64_t to() const { return sum(&Overlap::to); }
  // Fills one for each axis.
  void get_axes(CopyAxis* axes) const;

  // Whether each chunk is selected whole or not at all.
  bool whole_chunks() const { return whole_chunks_; }
  std::int64_t count_chunks() const;

 private:
  struct Overlap {  // Evenly spaced positions within one chunk, along one axis.
    std::int64_t chunk;
    std::int64_t from;
    std::int64_t to;
    CopyAxis copy;
  };
  struct Axis {  // These count overlaps.
    std::size_t first;
    std::size_t end;
    std::size_t at;
  };

  std::int64_t sum(std::int64_t Overlap::* member) const {
    std::int64_t total = 0;
    for (const Axis& axis : axes_) total += overlaps_[axis.at].*member;
    return total;
  }

  std::vector<Overlap> overlaps_;
  std::vector<Axis> axes_;
  std::int64_t steps_ = 0;  // That are left, with this one.
  bool whole_chunks_ = true;
};

}  // namespace fastshard::chunks
