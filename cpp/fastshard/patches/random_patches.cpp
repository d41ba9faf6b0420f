// The scenes lie end to end by weight, and the samples are evenly spaced points on that line, from a start
// that the epoch draws. So each scene gets its share to within one, with no table of samples.
//
// A scene's n patches are stratified: its places, in C order and from a start that the epoch draws, are cut
// into n equal strata, and patch j lies uniformly in stratum j. Each patch is uniform over the scene, and
// neighbouring samples read neighbouring bytes. Saved states depend on these draws, so they may never change.

#include <bit>
#include <cmath>

#include "fastshard/patches/avoiding_cutter.hpp"
#include "fastshard/patches/checks.hpp"
#include "fastshard/patches/margins.hpp"
#include "fastshard/patches/scene_table.hpp"
#include "fastshard/sampling/random.hpp"

namespace fastshard {
namespace {

using Wide = __int128_t;

enum Use : std::uint8_t { first_point, first_focused, scene_start, within_stratum, which_value };

// Uniform in [0, count).
std::int64_t scaled(std::uint64_t bits, std::int64_t count) {
  return static_cast<std::int64_t>(Wide{bits} * count >> 64);
}

class RandomCutter : public AvoidingCutter {
 public:
  // `index` is empty without Focus and Avoid.
  RandomCutter(const Scenes& scenes, const Patches& patches, PlaceIndex index, const ScanOptions& options)
      : AvoidingCutter(scenes, patches.avoid, options),
        focus_array_(patches.focus ? &scenes.arrays().find(patches.focus->array, "Focus") : nullptr),
        tiling_(every_place(scenes)),
        count_(patches.count),
        fixed_(patches.fixed),
        focus_step_(patches.focus ? static_cast<std::uint64_t>(std::ldexp(patches.focus->share, 63)) : 0),
        index_(std::move(index)),
        table_(scenes,
               [&](std::int64_t scene, const PerCut& extent) -> std::int64_t {
                 const std::int64_t area = area_of(extent);
                 if (area == 0 || (!index_.empty() && index_[scene].allowed.size() == 0)) return 0;
                 return patches.by == ShareBy::area ? area : 1;
               }),
        fingerprint_(derive_key(fingerprint_of(tiling_, scenes), fingerprint_of(index_))) {
    for (const std::uint64_t fact :
         {static_cast<std::uint64_t>(count_), static_cast<std::uint64_t>(patches.by),
          static_cast<std::uint64_t>(fixed_), focus_step_}) {
      fingerprint_ = derive_key(fingerprint_, fact);
    }
  }

  std::int64_t size() const override { return count_; }
  std::int64_t samples_per_scene() const override {
    return std::max<std::int64_t>(1, count_ / table_.count());
  }
  std::uint64_t fingerprint() const override { return fingerprint_; }

  bool is_random() const override { return true; }
  const Array* focus_array() const override { return focus_array_; }

  Patch patch(std::int64_t sample, std::uint64_t epoch_key, std::uint64_t key) const override {
    return draw(sample, epoch_key, key, nullptr);
  }

  std::optional<PerCut> focused(std::int64_t sample, std::uint64_t epoch_key,
                                std::uint64_t key) const override {
    std::optional<PerCut> element;
    if (focus_array_ != nullptr) draw(sample, epoch_key, key, &element);
    return element;
  }

  Margins margins() const override {
    MarginFinder finder(tiling_);
    for (std::int64_t scene = 0; scene < scenes().count(); ++scene) {
      const PerCut extent = extent_of(scenes(), scene);
      if (index_.empty()) {
        finder.add_places(nullptr, extent);
        continue;
      }
      const ScenePlaces& found = index_[scene];
      if (found.focus.empty() || focus_step_ < std::uint64_t{1} << 63)
        finder.add_places(&found.allowed, extent);
      for (const PlaceSet& elements : found.focus) finder.add_focused(elements, extent);
    }
    return finder.margins();
  }

 private:
  // Also gives the element that it is centred on, if that is wanted.
  Patch draw(std::int64_t sample, std::uint64_t epoch_key, std::uint64_t key,
             std::optional<PerCut>* wanted) const {
    if (fixed_) {
      epoch_key = 0;
      key = derive_key(1, sample);
    }
    const std::int64_t line = table_.total();
    const std::int64_t offset = scaled(derive_key(epoch_key, first_point), line);
    const SceneTable::Entry entry =
        table_.find(static_cast<std::int64_t>((Wide{sample} * line + offset) / count_));
    const auto first_from = [&](std::int64_t point) {
      return static_cast<std::int64_t>((Wide{point} * count_ - offset + line - 1) / line);
    };
    const std::int64_t first = first_from(entry.start);
    const std::int64_t strata = first_from(entry.start + entry.weight) - first;
    const std::uint64_t start = derive_key(derive_key(epoch_key, scene_start), entry.scene);
    const auto draw_from = [&](std::int64_t places) {
      const Wide point = Wide{sample - first} * places + scaled(derive_key(key, within_stratum), places);
      return (static_cast<std::int64_t>(point / strata) + scaled(start, places)) % places;
    };

    const Grid grid = tiling_.over(entry.extent);
    if (index_.empty()) return {entry.scene, grid.origin(draw_from(grid.count()))};
    const ScenePlaces& found = index_[entry.scene];
    if (found.focus.empty() || !is_focused(sample, epoch_key))
      return {entry.scene, grid.origin(found.allowed.at(draw_from(found.allowed.size())))};
    const PlaceSet& elements = found.focus[scaled(derive_key(key, which_value), std::ssize(found.focus))];
    PerCut element{};
    PerCut origin{};
    std::int64_t rest = elements.at(draw_from(elements.size()));
    for (int axis = tiling_.axes - 1; axis >= 0; rest /= entry.extent[axis--]) {
      element[axis] = rest % entry.extent[axis];
      origin[axis] = tiling_.centred_on(element[axis], entry.extent[axis], axis);
    }
    if (wanted != nullptr) *wanted = element;
    return {entry.scene, origin};
  }

  // Evenly spaced, so that every scene has its share of them to within one.
  bool is_focused(std::int64_t sample, std::uint64_t epoch_key) const {
    const std::uint64_t phase = derive_key(epoch_key, first_focused) + sample * focus_step_;
    return (phase & (~std::uint64_t{0} >> 1)) < focus_step_;
  }

  const Array* focus_array_;
  Tiling tiling_;
  std::int64_t count_;
  bool fixed_;
  std::uint64_t focus_step_;  // The share, in units of 2^-63.
  PlaceIndex index_;
  SceneTable table_;
  std::uint64_t fingerprint_;
};

std::shared_ptr<const Cutter> make_cutter(const Scenes& scenes, const Patches& patches,
                                          const ScanOptions& options) {
  if (patches.count < 1 || patches.count > std::int64_t{1} << 56)
    refuse("Patches' count must be from 1 to 2^56, got ", patches.count, '.');
  const Tiling tiling = every_place(scenes);
  require_a_scene_that_holds(scenes, tiling, "");
  PlaceIndex index;
  if (patches.focus || !patches.avoid.empty()) {
    index = find_places(scenes, tiling, patches.avoid, patches.focus, false, options);
    report_emptied(scenes, tiling, index, options);
  }
  if (patches.focus && options.warn &&
      std::ranges::all_of(index, [](const ScenePlaces& scene) { return scene.focus.empty(); })) {
    options.warn(concat("Focus finds none of its values in any scene",
                        patches.avoid.empty() ? "" : ", where Avoid allows",
                        ", so it has no effect. Check its array and values, which are the stored ones."));
  }
  return std::make_shared<RandomCutter>(scenes, patches, std::move(index), options);
}

}  // namespace

Cutting cut(Patches patches, ScanOptions options) {
  PatchSize size = patches.size;
  return {std::move(size), [patches = std::move(patches), options = std::move(options)](
                               const Scenes& scenes) { return make_cutter(scenes, patches, options); }};
}

}  // namespace fastshard
