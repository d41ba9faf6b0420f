#include "fastshard/patches/checks.hpp"

#include "fastshard/patches/scan.hpp"

namespace fastshard {

Tiling every_place(const Scenes& scenes) {
  Tiling tiling{scenes.axes()};
  for (int axis = 0; axis < tiling.axes; ++axis) {
    tiling.size[axis] = scenes.size(axis);
    tiling.stride[axis] = tiling.unit[axis] = scenes.unit(axis);
  }
  return tiling;
}

void require_a_scene_that_holds(const Scenes& scenes, const Tiling& tiling, std::string_view remedy) {
  std::int64_t nearest = 0;
  double best = -1;
  for (std::int64_t scene = 0; scene < scenes.count(); ++scene) {
    double covered = 1;
    for (int axis = 0; axis < tiling.axes; ++axis)
      covered *= std::min(1.0, static_cast<double>(scenes.extent(scene, axis)) / tiling.size[axis]);
    if (covered == 1) return;
    if (covered > best) std::tie(nearest, best) = std::pair(scene, covered);
  }
  const auto shown = [&](const PerCut& sides) { return Shape(sides.begin(), sides.begin() + tiling.axes); };
  refuse("No scene can hold a patch of ", shown(tiling.size), " along ", scenes.layouts().patch().letters,
         ". The largest, ", scenes.describe(nearest), ", is ", shown(extent_of(scenes, nearest)),
         ". Choose a smaller size for patches, or give layout if those are the wrong axes.", remedy);
}

void report_emptied(const Scenes& scenes, const std::vector<std::int64_t>& emptied, bool any_left,
                    const ScanOptions& options) {
  constexpr std::size_t named = 3;
  constexpr const char* remedy = "Raise its share, or choose a smaller patch.";
  if (!any_left) refuse("Avoid leaves no allowed place in any scene. ", remedy);
  if (emptied.empty() || !options.warn) return;
  std::string names;
  for (std::size_t i = 0; i < std::min(emptied.size(), named); ++i)
    names += concat(i == 0 ? "" : ", ", scenes.describe(emptied[i]));
  if (emptied.size() > named) names += concat(" and ", emptied.size() - named, " more");
  options.warn(concat("Avoid leaves no allowed place in ", emptied.size(), " of ", scenes.count(),
                      " scenes, which ", emptied.size() == 1 ? "is" : "are", " left out: ", names, ". ",
                      remedy));
}

void report_emptied(const Scenes& scenes, const Tiling& tiling, const PlaceIndex& index,
                    const ScanOptions& options) {
  std::vector<std::int64_t> emptied;
  bool any_left = false;
  for (std::int64_t scene = 0; scene < scenes.count(); ++scene) {
    if (index.at(scene).allowed.size() > 0) {
      any_left = true;
    } else if (tiling.over(extent_of(scenes, scene)).count() > 0) {
      emptied.push_back(scene);
    }
  }
  report_emptied(scenes, emptied, any_left, options);
}

}  // namespace fastshard
