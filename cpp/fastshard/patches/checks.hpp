// What Tiles and Patches say when the scenes do not suit them.
#pragma once

#include "fastshard/patches/patches.hpp"

namespace fastshard {

// The tiling that holds every place inside a scene.
Tiling every_place(const Scenes& scenes);

// `remedy` is one beside a smaller patch, as a sentence.
void require_a_scene_that_holds(const Scenes& scenes, const Tiling& tiling, std::string_view remedy);

// Warns of the scenes that Avoid has emptied, and refuses if none is left.
void report_emptied(const Scenes& scenes, const std::vector<std::int64_t>& emptied, bool any_left,
                    const ScanOptions& options);
void report_emptied(const Scenes& scenes, const Tiling& tiling, const PlaceIndex& index,
                    const ScanOptions& options);

}  // namespace fastshard
