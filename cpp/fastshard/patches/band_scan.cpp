#include "fastshard/patches/band_scan.hpp"

#include "fastshard/sampling/random.hpp"

namespace fastshard {

std::int64_t working_bytes(const Search& search, const Band& band) {
  constexpr std::int64_t per_element = 16;  // As a double, and in two copies as it is stored.
  constexpr std::int64_t per_run = 2 * sizeof(PlaceSet::Run);
  const std::int64_t positions = (band.end - band.first) * slab_of(band.extent);
  std::int64_t most = 0;
  for (const Limit& limit : search.limits) most = std::max(most, limit_bytes(limit, search.tiling, band));
  if (search.focus) {
    most = std::max(most, per_run * std::min(search.focus->value_count() * band.max_runs,
                                             positions * search.focus->depth()));
  }
  return most + per_element * elements_per_read + (search.limits.empty() ? 0 : positions / 8);
}

ScenePlaces scan_band(const Search& search, const Band& band, const ReadReport& report) {
  const Grid grid = search.tiling.over(band.extent);
  const std::int64_t places_per_slab = grid.count() / grid.along[0].count;
  const std::int64_t places = (band.end - band.first) * places_per_slab;
  PlaceFlags allowed(search.limits.empty() ? 0 : places);
  for (const Limit& limit : search.limits) apply_limit(limit, search.tiling, band, allowed, report);
  PlaceSetBuilder builder(band.max_runs, derive_key(band.scene, 0));
  if (allowed.empty()) builder.add(band.first * places_per_slab, places);
  for (std::int64_t end = 0; !allowed.empty() && end < places;) {
    const std::int64_t start = allowed.find(true, end, places);
    end = allowed.find(false, start, places);
    if (start != end) builder.add(band.first * places_per_slab + start, end - start);
  }
  ScenePlaces found{builder.finish(), {}};
  if (search.focus) found.focus = find_focus(*search.focus, search.tiling, band, allowed, report);
  return found;
}

bool is_allowed(const Search& search, const Patch& patch, const PerCut& extent, const ReadReport& report) {
  Area inside{patch.scene};
  for (int axis = 0; axis < search.tiling.axes; ++axis) {
    inside.start[axis] = std::max<std::int64_t>(patch.origin[axis], 0);
    inside.extent[axis] =
        std::min(patch.origin[axis] + search.tiling.size[axis], extent[axis]) - inside.start[axis];
    if (inside.extent[axis] <= 0) return true;
  }
  std::vector<double> buffer;
  return std::ranges::none_of(search.limits, [&](const Limit& limit) {
    std::int64_t count = 0;
    for_each_subarea(inside, limit.reader, [&](const Area& subarea, std::int64_t, std::int64_t positions) {
      limit.reader.read(subarea, buffer, [&](const Line& line) {
        for (const double element : std::span(line.elements, line.length * line.depth))
          count += limit.reader.find(element) >= 0 ? 1 : 0;
      });
      report(positions);
    });
    const std::int64_t elements = area_of(inside.extent) * limit.reader.depth();
    return count > limit.most_of(elements);
  });
}

}  // namespace fastshard
