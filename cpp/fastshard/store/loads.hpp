// From boxes to loads. Boxes that overlap are held as one larger box, and a box is widened where that
// makes its runs much longer for little more memory.
#pragma once

#include "fastshard/store/fetch.hpp"
#include "fastshard/store/store.hpp"

namespace fastshard {

// The most memory that `plan_loads` takes for each box.
std::int64_t most_held_bytes(const Region& region);
std::int64_t most_held_bytes(const Box& box);

// With `buffered`, the boxes go to the fetch's buffer and get their views. Else only to the page cache.
void plan_loads(const Files& files, std::span<Need> needs, bool buffered, Fetch& fetch);

}  // namespace fastshard
