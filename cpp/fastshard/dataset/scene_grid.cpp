#include "fastshard/dataset/scene_grid.hpp"

#include <cmath>

#include "fastshard/dataset/scenes.hpp"
#include "fastshard/sampling/random.hpp"

namespace fastshard {
namespace {

constexpr double negligible = 1e-2;  // Of a pixel, across a whole scene. Headers round more than doubles do.
constexpr std::int64_t max_denominator = 4096;
constexpr std::int64_t max_plain_factor = 8;
constexpr std::int64_t max_extent = 1 << 30;
constexpr std::string_view in_space = "DHW";

// D, H and W, or else a signal's axis.
std::string letters_on_grid(const std::string& letters, const std::string& cut) {
  std::string found;
  std::ranges::copy_if(letters, std::back_inserter(found),
                       [](char letter) { return in_space.find(letter) != std::string_view::npos; });
  if (!found.empty()) return found;
  const std::size_t last = cut.empty() ? letters.find_last_not_of("C?") : letters.find_last_of(cut);
  return last == std::string::npos ? "" : letters.substr(last, 1);
}

std::optional<Ratio> ratio_near(const AxisPlace& place) {
  for (std::int64_t den = 1; den <= max_denominator; ++den) {
    const Ratio ratio{std::llround(place.step * static_cast<double>(den)), den};
    const double drift = std::abs(ratio.value() - place.step) * static_cast<double>(place.extent);
    if (ratio.num > 0 && drift < negligible * std::min(place.step, 1.0)) return ratio;
  }
  return std::nullopt;
}

// Frames cover their signal to within one, however they were padded.
bool fits(const AxisPlace& place, Ratio hop) {
  const double apart = static_cast<double>(place.stored) - hop.value() * static_cast<double>(place.extent);
  return std::abs(apart) < std::max(hop.value(), 1.0) + 1e-6 * std::min(hop.value(), 1.0);
}

void check_covers(const Scenes& scenes, const Array& grid, const Array& array, char letter, std::int64_t row,
                  const AxisPlace& place) {
  const double end = place.start + place.step * static_cast<double>(place.extent);
  const double missing = std::max(-place.start, end - static_cast<double>(place.stored));
  if (place.step > 0 && missing < 0.51 * std::max(place.step, 1.0)) return;
  throw FormatError(concat(
      scenes.describe_row(array, row), " does not cover the ground of ", scenes.describe_row(grid, row),
      ": along ", letter, ", that reaches from its pixel ", place.start, " to ", end, ", and it has ",
      place.stored, ". Check that the files pair up, or name the array that covers least as grid."));
}

}  // namespace

SceneGrid::SceneGrid(const Scenes& scenes, const GridOptions& options)
    : scenes_(scenes),
      options_(options),
      array_(scenes.arrays().find(options.array, "grid")),
      row_letters_(scenes.layouts().of(array_).letters),
      letters_(letters_on_grid(row_letters_, scenes.layouts().patch().letters)) {
  if (!array_.problem.empty()) throw FormatError(array_.problem);
  if (scenes.is_divided())
    refuse("grid and spacing place the axes of rows, and sequences run along the rows. Use one of the two.");
  if (letters_.empty())
    refuse("grid names the array '", array_.name, "', whose axes '", row_letters_,
           "' are no picture's, volume's or signal's. Name them with layout, as in 'HW' or 'L'.");
  for (const auto& [name, hop] : options.hops) {
    if (scenes.arrays().find(name, "hop").name != name || hop < 1 || hop > max_extent)
      refuse("hop needs an array's name and a number from 1 to ", max_extent, ", got '", name, "' and ", hop,
             '.');
    if (letters_.size() > 1 || !options.spaced.empty())
      refuse("hop is for signals, without spacing, and '", array_.name, "' has the axes '", row_letters_,
             "'. Name them with layout, as in 'L' or 'CL', or leave hop out.");
  }
  if (!options.spaced.empty() && options.spaced.size() != array_.segments.size())
    refuse("spacing needs a step for each file of '", array_.name, "'.");
  for (const GridOptions::Spaced& each :
       options.spaced.empty() ? std::span<const GridOptions::Spaced>{} : std::span(options.spaced[0])) {
    if (!has(row_letters_.at(each.axis)))
      refuse("Axis ", each.axis, " of '", array_.name, "' lies in space, and its layout '", row_letters_,
             "' does not call it D, H or W. Check layout.");
  }
}

void SceneGrid::place_arrays() {
  placings_[&array_] = placings_of(array_);
  for (const char letter : letters_) along_.push_back({placings_[&array_][row_letters_.find(letter)]});
  for (const Array* array : scenes_.arrays().read()) {
    const Placings& placings = placings_[array] = placings_of(*array);
    const RowAxes axes = scenes_.layouts().of(*array);
    for (std::size_t axis = 0; axis < placings.size(); ++axis) {
      if (!placings[axis]) continue;
      Along& along = along_[letters_.find(axes.letters[axis])];
      const Ratio ratio = placings[axis]->ratio;
      if (axes.cut[axis] >= 0 || std::min(ratio.num, ratio.den) <= max_plain_factor)
        along.unit = std::lcm(along.unit, ratio.den);
      for (const AxisPlace& place : placings[axis]->places) {
        if (options_.spaced.empty() && place.step < 1) along.blur = std::max(along.blur, 0.5 / place.step);
      }
    }
  }
}

void SceneGrid::note_spill(char letter, double pixels) {
  double& spill = along_[letters_.find(letter)].spill;
  spill = std::max(spill, pixels);
}

std::vector<SceneGrid::Found> SceneGrid::find_places(const Array& array, const std::string& letters,
                                                     int own) const {
  const auto axis = static_cast<int>(row_letters_.find(letters[own]));
  const auto declared = options_.declared.find(array.name);
  std::vector<Found> found;
  for (std::int64_t row = 0; row < array.rows.total(); row += found.back().rows) {
    AxisPlace place{.extent = RowPlace::of(array_, row).segment->shape[axis + 1],
                    .stored = RowPlace::of(array, row).segment->shape[own + 1]};
    if (place.extent == 0 || place.stored == 0)
      throw FormatError(concat(scenes_.describe_row(place.extent == 0 ? array_ : array, row),
                               " is empty, and has no grid. Leave it out."));
    place.step = static_cast<double>(place.stored) / static_cast<double>(place.extent);
    found.push_back({row, std::min(rows_left(array, row), rows_left(array_, row)), place, false});
    if (declared == options_.declared.end()) continue;
    const auto entries = declared->second.find({array_.rows.find(row), array.rows.find(row)});
    if (entries == declared->second.end()) continue;
    for (const GridOptions::Declared& each : entries->second) {
      if (each.own != own) continue;
      if (each.axis != axis)
        refuse("By their files, axis ", own, " of '", array.name, "' runs along axis ", each.axis, " of '",
               array_.name, "', and their layouts '", letters, "' and '", row_letters_,
               "' say otherwise. Check layout.");
      found.back().place = {each.step, each.start, place.extent, place.stored};
      found.back().is_declared = true;
      check_covers(scenes_, array_, array, letters[own], row, found.back().place);
    }
  }
  return found;
}

void SceneGrid::give_spacing(const Array& array, int axis, int own, std::vector<Found>& found,
                             Placing& placing) const {
  for (Found& run : found) {
    AxisPlace& place = run.place;
    if (!run.is_declared && !options_.counts_crops && place.stored != place.extent) {
      refuse(scenes_.describe_row(array, run.row), " does not say where it lies, and has ", place.stored,
             " entries along ", row_letters_[axis], " where ", scenes_.describe_row(array_, run.row), " has ",
             place.extent, ". If it covers the same ground, give grid='", array_.name,
             "'. If it is not in space, name its axes with layout.");
    }
    for (const GridOptions::Spaced& each : options_.spaced[array_.rows.find(run.row)]) {
      if (each.axis != axis) continue;
      if (each.extent < 1 || each.extent > max_extent || !(each.step > 1e-4 && each.step < 1e4))
        refuse("spacing=", each.spacing, " is ", each.step, " pixels of ",
               scenes_.describe_row(array_, run.row), ". Give it in the file's units.");
      place = {place.step * each.step, place.start + place.step * (1 - each.step) / 2, each.extent,
               place.stored};
      placing.spacing = each.spacing;
    }
    if (ratio_near(place) == Ratio{} && std::abs(place.start) < negligible)
      place = {1, 0, place.extent, place.stored};
    if (const auto reversed = options_.reversed.find(array.name); reversed != options_.reversed.end())
      place.is_reversed = (reversed->second.at(array.rows.find(run.row)) >> own & 1) != 0;
    placing.is_direct = placing.is_direct && place == AxisPlace{1, 0, place.stored, place.stored};
  }
  placing.is_aligned = placing.is_direct;
}

// An array that `hops` leaves out is the signal itself, if it is clearly longer than the grid's frames.
std::optional<Ratio> SceneGrid::stated_hop(const Array& array, const std::vector<Found>& found) const {
  const auto own = options_.hops.find(array.name);
  const auto grids = options_.hops.find(array_.name);
  const auto none = options_.hops.end();
  if (own == none &&
      (grids == none || found[0].place.step * found[0].place.step < static_cast<double>(grids->second)))
    return std::nullopt;
  const Ratio hop = Ratio::reduced(grids == none ? 1 : grids->second, own == none ? 1 : own->second);
  for (const Found& run : found) {
    if (fits(run.place, hop) && !run.is_declared) continue;
    refuse("By hop, '", array.name, "' has ", hop.num, " entries for every ", hop.den, " of '", array_.name,
           "', but ", scenes_.describe_row(array, run.row),
           run.is_declared ? " has coordinates of its own, and " : " has ", run.place.stored, " where ",
           scenes_.describe_row(array_, run.row), " has ", run.place.extent,
           ". They must agree to within a frame. Check hop, and that the files pair up.");
  }
  return hop;
}

// The only whole number of samples that fits as the distance between frames. If several do, `doubt` says so.
std::optional<Ratio> SceneGrid::likely_hop(const Array& array, const std::vector<Found>& found,
                                           std::int64_t patch, std::string& doubt) const {
  const bool is_finer = found[0].place.stored > found[0].place.extent;
  std::int64_t least = 2;
  std::int64_t most = max_extent;
  for (const Found& run : found) {
    const std::int64_t samples = is_finer ? run.place.stored : run.place.extent;
    const std::int64_t frames = is_finer ? run.place.extent : run.place.stored;
    least = std::max(least, (samples + frames) / (frames + 1));
    if (frames > 1) most = std::min(most, samples / (frames - 1));
  }
  std::vector<std::int64_t> hops;
  for (std::int64_t hop = least; hop <= most && hops.size() < 2; ++hop) {
    if (least == most || is_finer || patch % hop == 0) hops.push_back(hop);
    if (patch > 0 && !is_finer && hop >= patch) break;
  }
  if (hops.size() == 1) return is_finer ? Ratio{hops[0], 1} : Ratio{1, hops[0]};
  const std::string& framed = is_finer ? array_.name : array.name;
  if (least < most)
    doubt = concat("by their lengths, the frames of '", framed, "' may be from ", least, " to ", most,
                   " samples apart. Say how many, with Dataset(hop={'", framed, "': ...})");
  return std::nullopt;
}

// Either the `ratio` does not keep patches whole, or there is none.
std::string SceneGrid::problem_of(const Array& array, char letter, const Found& first, const Found* differing,
                                  std::optional<Ratio> ratio) const {
  const std::string start =
      concat("along ", letter, ", a pixel of '", array.name, "' is so many of '", array_.name, "': ");
  if (ratio) {
    const bool is_guessed = letters_.size() == 1 && !first.is_declared && options_.hops.empty();
    return concat(start, ratio->inverse().value(), is_guessed ? ", unless Dataset(hop=) says otherwise" : "",
                  ". Make the patches a multiple of ", ratio->den);
  }
  const auto step_in = [&](const Found& run) {
    return concat(1 / run.place.step, " in ", scenes_.describe_row(array, run.row));
  };
  return concat(start, step_in(first), differing != nullptr ? ", and " + step_in(*differing) : "",
                ". Check that the files pair up");
}

void SceneGrid::find_ratio(const Array& array, char letter, std::vector<Found>& found,
                           Placing& placing) const {
  const auto ratio_of = [](const Found& run) {
    return run.is_declared ? ratio_near(run.place) : Ratio::reduced(run.place.stored, run.place.extent);
  };
  const PatchSize& patch = scenes_.layouts().patch();
  const std::size_t cut = patch.letters.find(letter);
  const std::int64_t size = cut == std::string::npos ? 0 : patch.extents[cut];
  std::optional<Ratio> ratio = ratio_of(found[0]);
  const auto other = std::ranges::find_if(found, [&](const Found& run) { return ratio_of(run) != ratio; });
  if (other != found.end()) ratio.reset();
  const bool is_declared = std::ranges::any_of(found, &Found::is_declared);
  std::optional<Ratio> hop = stated_hop(array, found);
  std::string doubt;
  if (!hop && letters_.size() == 1 && !is_declared && !(ratio && std::min(ratio->num, ratio->den) == 1))
    hop = likely_hop(array, found, size, doubt);
  if (hop || !doubt.empty()) ratio = hop;
  if (!ratio || !ratio->keeps_whole(size)) {
    const Found* const differing = other == found.end() ? nullptr : &*other;
    placing.problem = doubt.empty() ? problem_of(array, letter, found[0], differing, ratio) : doubt;
    placing.is_aligned = placing.is_direct = size == 0 && !is_declared;  // Whole rows need no placing.
    return;
  }
  placing.ratio = *ratio;
  for (Found& run : found) {
    AxisPlace& place = run.place;
    place.step = ratio->value();
    if (std::abs(place.start - std::round(place.start)) < negligible * std::min(place.step, 1.0))
      place.start = std::round(place.start) + 0.0;
    const bool ends_alike = hop || place.stored == ratio->at_least(place.extent);
    placing.is_aligned = placing.is_aligned && place.start == std::round(place.start);
    placing.is_direct = placing.is_direct && place.start == 0 && ends_alike;
  }
}

std::shared_ptr<const Placing> SceneGrid::place(const Array& array, const std::string& letters,
                                                int own) const {
  const std::size_t in_volume = in_space.find(letters[own]);
  Placing placing{.scenes = &scenes_,
                  .axis = in_volume == std::string_view::npos ? 2 : static_cast<int>(in_volume),
                  .counts_crops = options_.counts_crops};
  std::vector<Found> found = find_places(array, letters, own);
  options_.spaced.empty()
      ? find_ratio(array, letters[own], found, placing)
      : give_spacing(array, static_cast<int>(row_letters_.find(letters[own])), own, found, placing);
  std::int64_t rows = 0;
  for (std::size_t i = 0; i < found.size(); ++i) {
    rows += found[i].rows;
    if (i + 1 < found.size() && found[i + 1].place == found[i].place) continue;
    placing.rows.append(std::exchange(rows, 0));
    placing.places.push_back(found[i].place);
    placing.longest_step = std::max(placing.longest_step, found[i].place.step);
  }
  return std::make_shared<const Placing>(std::move(placing));
}

SceneGrid::Placings SceneGrid::placings_of(const Array& array) const {
  if (const auto known = placings_.find(&array); known != placings_.end()) return known->second;
  const std::string letters = scenes_.layouts().of(array).letters;
  Placings placings(letters.size());
  for (int own = 0; own < std::ssize(letters); ++own) {
    if (has(letters[own])) placings[own] = place(array, letters, own);
  }
  std::uint64_t needed = 0;
  if (const auto declared = options_.declared.find(array.name); declared != options_.declared.end()) {
    for (const auto& [files, entries] : declared->second) {
      for (const GridOptions::Declared& each : entries) needed |= std::uint64_t{1} << each.own;
    }
  }
  if (const auto reversed = options_.reversed.find(array.name); reversed != options_.reversed.end()) {
    for (const std::uint64_t axes : reversed->second) needed |= axes;
  }
  for (std::size_t own = 0; own < placings.size(); ++own) {
    if (!placings[own] && (needed >> own & 1) != 0)
      refuse("Axis ", own, " of '", array.name, "' lies in space, and its layout '", letters,
             "' gives it none of the grid's letters, ", letters_, ". Check layout.");
  }
  return placings;
}

void SceneGrid::apply(const Array& array, bool in_own_pixels, RowAxes& axes) const {
  const Placings placings = placings_of(array);
  for (std::size_t axis = 0; axis < placings.size(); ++axis) {
    if (!placings[axis]) continue;
    const Placing& placing = *placings[axis];
    const OnGrid& on = axes.on_grid[axis] = {placings[axis], in_own_pixels ? placing.ratio : Ratio{},
                                             unit(axes.letters[axis]), !placing.is_direct || !in_own_pixels};
    if (axes.cut[axis] >= 0) axes.extents[axis] = on.ratio.of(axes.extents[axis]);
    if (axes.cut[axis] >= 0 || !on.is_resampled) continue;
    Varying extents{.least = max_extent};
    for (const AxisPlace& place : placing.places) {
      const std::int64_t extent = on.ratio.at_least(place.extent);
      extents.least = std::min(extents.least, extent);
      extents.most = std::max(extents.most, extent);
      extents.typical += extent;
    }
    extents.typical = (extents.typical - 1) / std::ssize(placing.places) + 1;
    axes.extents[axis] = extents.most;
    axes.varying[axis] = extents.least < extents.most ? std::optional(extents) : std::nullopt;
    if (axes.varying[axis] && scenes_.axes() > 0)
      refuse("On the grid, the scenes of '", array.name, "' have from ", extents.least, " to ", extents.most,
             " entries along ", axes.letters[axis], ". Let the patches cut that axis too.");
  }
}

std::uint64_t SceneGrid::fingerprint() const {
  std::uint64_t digest = options_.counts_crops ? 1 : 0;
  for (const Along& along : along_)
    digest = derive_key(derive_key(digest, along.own->fingerprint()), along.unit);
  for (const Array* array : scenes_.arrays().read()) {
    for (const auto& placing : placings_.at(array))
      digest = derive_key(digest, placing ? placing->fingerprint() : 0);
  }
  return digest;
}

}  // namespace fastshard
