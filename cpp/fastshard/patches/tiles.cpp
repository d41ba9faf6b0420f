#include "fastshard/patches/avoiding_cutter.hpp"
#include "fastshard/patches/checks.hpp"
#include "fastshard/patches/margins.hpp"
#include "fastshard/patches/scene_table.hpp"
#include "fastshard/sampling/random.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t farthest = std::int64_t{1} << 40;

class GridCutter : public AvoidingCutter {
 public:
  // `index` is empty if every tile is allowed.
  GridCutter(const Scenes& scenes, const Tiling& tiling, PlaceIndex index, const std::vector<Avoid>& avoid,
             const ScanOptions& options)
      : AvoidingCutter(scenes, avoid, options),
        tiling_(tiling),
        index_(std::move(index)),
        table_(scenes,
               [&](std::int64_t scene, const PerCut& extent) {
                 return index_.empty() ? tiling.over(extent).count() : index_[scene].allowed.size();
               }),
        fingerprint_(derive_key(fingerprint_of(tiling, scenes), fingerprint_of(index_))) {}

  std::int64_t size() const override { return table_.total(); }
  std::int64_t samples_per_scene() const override { return table_.total() / table_.count(); }
  std::uint64_t fingerprint() const override { return fingerprint_; }

  Patch patch(std::int64_t sample, std::uint64_t /*epoch_key*/, std::uint64_t /*key*/) const override {
    const SceneTable::Entry entry = table_.find(sample);
    const std::int64_t rank = sample - entry.start;
    const std::int64_t place = index_.empty() ? rank : index_[entry.scene].allowed.at(rank);
    return {entry.scene, tiling_.over(entry.extent).origin(place)};
  }

  Margins margins() const override {
    MarginFinder finder(tiling_);
    for (std::int64_t scene = 0; scene < scenes().count(); ++scene)
      finder.add_places(index_.empty() ? nullptr : &index_[scene].allowed, extent_of(scenes(), scene));
    return finder.margins();
  }

 private:
  Tiling tiling_;
  PlaceIndex index_;
  SceneTable table_;
  std::uint64_t fingerprint_;
};

class TableCutter : public AvoidingCutter {
 public:
  TableCutter(const Scenes& scenes, std::vector<Patch> table, const std::vector<Avoid>& avoid,
              const ScanOptions& options)
      : AvoidingCutter(scenes, avoid, options),
        table_(std::move(table)),
        fingerprint_(derive_key(fingerprint_of(every_place(scenes), scenes), fingerprint_of(table_))) {
    for (std::size_t row = 1; row < table_.size(); ++row)
      stretches_ += table_[row].scene != table_[row - 1].scene ? 1 : 0;
  }

  std::int64_t size() const override { return std::ssize(table_); }
  std::int64_t samples_per_scene() const override { return size() / stretches_; }
  std::uint64_t fingerprint() const override { return fingerprint_; }
  Patch patch(std::int64_t sample, std::uint64_t /*epoch_key*/, std::uint64_t /*key*/) const override {
    return table_[sample];
  }

  Margins margins() const override {
    MarginFinder finder(every_place(scenes()));
    for (const Patch& patch : table_) finder.add(patch.origin, extent_of(scenes(), patch.scene));
    return finder.margins();
  }

 private:
  std::vector<Patch> table_;
  std::uint64_t fingerprint_;
  std::int64_t stretches_ = 1;  // Of rows with one scene.
};

PerCut stride_of(const PatchSize& stride, const Scenes& scenes) {
  const std::string& letters = scenes.layouts().patch().letters;
  const std::size_t given = stride.extents.size();
  if (stride.letters.empty() ? given != 1 && given != letters.size() : given != stride.letters.size())
    refuse("Tiles' stride ", stride.extents, " must have one number, or one for each of the axes ", letters,
           '.');
  if (std::ranges::min(stride.extents) < 1 || std::ranges::max(stride.extents) > farthest)
    refuse("Tiles' stride must be from 1 to 2^40, got ", stride.extents, '.');
  if (const std::size_t stray = stride.letters.find_first_not_of(letters); stray != std::string::npos)
    refuse("Tiles' stride names ", stride.letters[stray], ", but the axes that are cut are ", letters, '.');
  PerCut steps = every_place(scenes).size;
  for (std::size_t axis = 0; axis < letters.size(); ++axis) {
    const std::size_t at = stride.letters.empty() ? axis % given : stride.letters.find(letters[axis]);
    if (at != std::string::npos) steps[axis] = stride.extents[at];
    if (const std::int64_t unit = scenes.unit(static_cast<int>(axis)); steps[axis] % unit != 0)
      refuse("Tiles start on whole pixels of the coarsest array, so along ", letters[axis],
             " their stride must be a multiple of ", unit, ", got ", steps[axis], '.');
  }
  return steps;
}

void check_table(const Scenes& scenes, std::vector<Patch>& table) {
  for (std::size_t row = 0; row < table.size(); ++row) {
    Patch& patch = table[row];
    if (patch.scene < 0 || patch.scene >= scenes.count()) {
      refuse("Row ", row, " of places names scene ", patch.scene, ", but the scenes are numbered 0 to ",
             scenes.count() - 1, ". Its columns are the scene, then the origins.");
    }
    std::fill(patch.origin.begin() + scenes.axes(), patch.origin.end(), 0);
    if (std::ranges::min(patch.origin) < -farthest || std::ranges::max(patch.origin) > farthest)
      refuse("Row ", row, " of places has an origin that is more than 2^40 from 0.");
    for (int axis = 0; axis < scenes.axes(); ++axis) {
      if (patch.origin[axis] % scenes.unit(axis) != 0)
        refuse("Tiles start on whole pixels of the coarsest array, so along ", scenes.letter(axis),
               " the origins must be multiples of ", scenes.unit(axis), ". Row ", row, " of places has ",
               patch.origin[axis], '.');
    }
  }
}

std::vector<Patch> allowed_rows(const Scenes& scenes, const Tiles& tiles, const std::vector<Patch>& table,
                                const ScanOptions& options) {
  const PlaceSet rows = find_allowed_rows(scenes, every_place(scenes), tiles.avoid, table, options);
  std::vector<Patch> kept(rows.size());
  std::vector<bool> lost(scenes.count());
  for (const Patch& patch : table) lost[patch.scene] = true;
  for (std::int64_t rank = 0; rank < rows.size(); ++rank) {
    kept[rank] = table.at(rows.at(rank));
    lost[kept[rank].scene] = false;
  }
  std::vector<std::int64_t> emptied;
  for (std::int64_t scene = 0; scene < scenes.count(); ++scene) {
    if (lost[scene]) emptied.push_back(scene);
  }
  report_emptied(scenes, emptied, !kept.empty(), options);
  return kept;
}

std::shared_ptr<const Cutter> make_cutter(const Scenes& scenes, const Tiles& tiles,
                                          const ScanOptions& options) {
  Tiling tiling = every_place(scenes);
  if (!tiles.places.empty()) {
    if (tiles.stride || tiles.edge != Edge::flush)
      refuse("places says where the tiles lie, so leave out stride and edge.");
    std::vector<Patch> table = tiles.places;
    check_table(scenes, table);
    if (!tiles.avoid.empty()) table = allowed_rows(scenes, tiles, table, options);
    return std::make_shared<TableCutter>(scenes, std::move(table), tiles.avoid, options);
  }
  tiling.stride = tiles.stride ? stride_of(*tiles.stride, scenes) : tiling.size;
  tiling.edge = tiles.edge;
  tiling.covers = true;
  if (tiles.edge == Edge::drop)
    require_a_scene_that_holds(scenes, tiling, " With edge='pad', small scenes are padded.");
  PlaceIndex index;
  if (!tiles.avoid.empty()) {
    index = find_places(scenes, tiling, tiles.avoid, {}, true, options);
    report_emptied(scenes, tiling, index, options);
  }
  auto cutter = std::make_shared<GridCutter>(scenes, tiling, std::move(index), tiles.avoid, options);
  if (cutter->size() == 0) require_a_scene_that_holds(scenes, tiling, "");
  return cutter;
}

}  // namespace

Cutting cut(Tiles tiles, ScanOptions options) {
  PatchSize size = tiles.size;
  return {std::move(size), [tiles = std::move(tiles), options = std::move(options)](const Scenes& scenes) {
            return make_cutter(scenes, tiles, options);
          }};
}

}  // namespace fastshard
