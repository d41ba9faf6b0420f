#pragma once

#include "fastshard/patches/band_scan.hpp"
#include "fastshard/patches/place_flags.hpp"

namespace fastshard {

// For each value, the elements that an allowed place of the band is centred on. `allowed` is empty if every
// place is.
std::vector<PlaceSet> find_focus(const ValueReader& reader, const Tiling& tiling, const Band& band,
                                 const PlaceFlags& allowed, const ReadReport& report);

}  // namespace fastshard
