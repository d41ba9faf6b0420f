// Finds the places that Focus and Avoid ask for: from the cache, or by a scan on many threads. The work is
// divided by the scenes' shapes alone, so no result depends on the threads.
#pragma once

#include "fastshard/dataset/scenes.hpp"
#include "fastshard/patches/patches.hpp"

namespace fastshard {

// With 1 beyond the cut axes.
PerCut extent_of(const Scenes& scenes, std::int64_t scene);

// An entry for each scene. With `exact`, the allowed places are kept whole, however many runs that takes.
PlaceIndex find_places(const Scenes& scenes, const Tiling& tiling, const std::vector<Avoid>& avoid,
                       const std::optional<Focus>& focus, bool exact, const ScanOptions& options);

// The numbers of the allowed rows of a table of places.
PlaceSet find_allowed_rows(const Scenes& scenes, const Tiling& tiling, const std::vector<Avoid>& avoid,
                           const std::vector<Patch>& table, const ScanOptions& options);

// Where each rule's values lie.
std::vector<Avoided> find_avoided(const Scenes& scenes, const std::vector<Avoid>& avoid,
                                  const ScanOptions& options);

std::uint64_t fingerprint_of(const Tiling& tiling, const Scenes& scenes);
std::uint64_t fingerprint_of(const std::vector<Patch>& table);

}  // namespace fastshard
