#pragma once

#include "fastshard/store/store.hpp"

namespace fastshard {

// Gives the region its `runs`.
void allow_spanning(Region& region);
// Moves a box of such a region to the segment in which it starts.
void find_first_segment(Box& box);

// Also serves boxes whose rows lie in several files, by a copy of what `inner` has of each.
std::unique_ptr<const Store> open_spanning_store(std::unique_ptr<const Store> inner);

}  // namespace fastshard
