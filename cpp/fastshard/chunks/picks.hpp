// From the indices of a selected array to those that are stored.
#pragma once

#include "fastshard/chunks/chunk_walk.hpp"

namespace fastshard::chunks {

// Throws FormatError unless they lie within the array.
void check_picks(const Description& description);
// With the shape that the picks leave.
ArrayInfo picked_info(const Description& description);
// Its turn and packing count the axes and bands that are left. Afterwards they count the stored ones.
void number_as_stored(Description& description);

// What there is to ask for along a stored axis.
inline std::int64_t picked_extent(const Description& description, int axis) {
  return description.picks.empty() ? description.info.shape[axis] : description.picks[axis].count;
}
// Turns a box of what is left, with anything for the dropped axes, into one of the stored array. That is
// valid until this thread's next call.
void follow_picks(std::span<const Pick> picks, std::span<Selection> box);

}  // namespace fastshard::chunks
