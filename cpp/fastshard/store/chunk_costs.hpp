#pragma once

#include "fastshard/chunks/chunked_array.hpp"
#include "fastshard/store/box.hpp"
#include "fastshard/store/chunk_budget.hpp"

namespace fastshard {

// The axis of a segment's chunked array that an axis of its boxes is; -1 if the file is one row.
inline int stored_axis(const Segment& segment, int axis) {
  const chunks::Turn& turn = segment.chunks->description().turn;
  if (axis == 0) return turn.stored_axis(segment.sample_axis);
  return turn.stored_axis(segment.sample_axis >= 0 && axis > segment.sample_axis ? axis : axis - 1);
}

// Estimates for boxes at random places.
ChunkCosts estimate_chunk_costs(const Region& region, const AccessPattern& pattern);
// How many rows share their chunks, in the first file.
std::int64_t rows_in_chunk(const Array& array);

}  // namespace fastshard
