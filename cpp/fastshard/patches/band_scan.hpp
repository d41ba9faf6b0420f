// Scans one band of a scene: a range of its grid's first axis, and the whole of the others.
#pragma once

#include "fastshard/patches/index.hpp"
#include "fastshard/patches/place_flags.hpp"
#include "fastshard/patches/slabs.hpp"

namespace fastshard {

struct Limit {
  ValueReader reader;
  double share;

  // The largest count whose quotient is within the share. The product alone may round either way.
  std::int64_t most_of(std::int64_t elements) const {
    const auto whole = static_cast<double>(elements);
    auto count = static_cast<std::int64_t>(share * whole) + 1;
    while (count > 0 && static_cast<double>(count) / whole > share) --count;
    return count;
  }
};

// What to scan for.
struct Search {
  Tiling tiling;
  std::vector<Limit> limits;
  std::optional<ValueReader> focus;  // Only with a tiling that holds every place.
};

struct Band {
  std::int64_t scene = 0;
  PerCut extent = {};  // The scene's, and 1 beyond the cut axes.
  std::int64_t first = 0;
  std::int64_t end = 0;
  std::int64_t max_runs = 0;  // For each set.
};

// Called after each read, with its number of positions. It may throw.
using ReadReport = std::function<void(std::int64_t)>;

// About the most bytes that scan_band holds.
std::int64_t working_bytes(const Search& search, const Band& band);

// `focus` has a set for every value, so some may be empty. Memory follows the band's size, not the scene's.
ScenePlaces scan_band(const Search& search, const Band& band, const ReadReport& report);

// Whether one patch, which may overhang, keeps all the limits.
bool is_allowed(const Search& search, const Patch& patch, const PerCut& extent, const ReadReport& report);

// The two halves of scan_band.

// Clears the flags of the band's places that break the limit.
void apply_limit(const Limit& limit, const Tiling& tiling, const Band& band, PlaceFlags& allowed,
                 const ReadReport& report);
// About the most that this holds, apart from one read.
std::int64_t limit_bytes(const Limit& limit, const Tiling& tiling, const Band& band);

// For each value, the elements that an allowed place of the band is centred on. `allowed` is empty if every
// place is.
std::vector<PlaceSet> find_focus(const ValueReader& reader, const Tiling& tiling, const Band& band,
                                 const PlaceFlags& allowed, const ReadReport& report);

}  // namespace fastshard
