#include "fastshard/patches/band_joiner.hpp"

#include "fastshard/sampling/random.hpp"

namespace fastshard {

void BandJoiner::add(const Band& band, std::int64_t rows, ScenePlaces found) {
  if (band.first > 0 || band.end < rows) {
    const std::lock_guard lock(mutex_);
    Unfinished& scene = unfinished_[band.scene];
    const std::size_t values = found.focus.size();
    scene.builders.resize(values + 1, {band.max_runs, derive_key(band.scene, 2)});
    scene.early.try_emplace(band.first, band.end, std::move(found));
    while (const auto next = scene.early.extract(scene.joined)) {
      const auto& [end, places] = next.mapped();
      for (std::size_t value = 0; value < values; ++value) scene.builders[value].add(places.focus[value]);
      scene.builders[values].add(places.allowed);
      scene.joined = end;
    }
    if (scene.joined < rows) return;
    found = {scene.builders[values].finish(), {}};
    for (PlaceSetBuilder& builder : std::span(scene.builders).first(values))
      found.focus.push_back(PlaceSetBuilder(std::move(builder)).finish());
    unfinished_.erase(band.scene);
  }
  std::erase_if(found.focus, [](const PlaceSet& set) { return set.size() == 0; });
  index_[band.scene] = std::move(found);
}

}  // namespace fastshard
