// Finds where in a scene the values of an Avoid lie: element by element, or where that takes too many runs,
// in the smallest cells that do not.
#pragma once

#include "fastshard/patches/band_scan.hpp"
#include "fastshard/recipe/avoided.hpp"

namespace fastshard {

// In the form that the cache keeps. The band is the whole scene.
ScenePlaces scan_cells(const Limit& limit, int axes, const Band& band, const ReadReport& report);
Avoided::Cells cells_in(const ScenePlaces& stored);

}  // namespace fastshard
