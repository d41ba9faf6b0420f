#pragma once

#include "fastshard/patches/band_scan.hpp"
#include "fastshard/patches/place_flags.hpp"

namespace fastshard {

// Clears the flags of the band's places that break the limit.
void apply_limit(const Limit& limit, const Tiling& tiling, const Band& band, PlaceFlags& allowed,
                 const ReadReport& report);
// About the most that this holds, apart from one read.
std::int64_t limit_bytes(const Limit& limit, const Tiling& tiling, const Band& band);

}  // namespace fastshard
