// The order and the lengths of the stretches that a set is given decide how it is thinned, so they may never
// change.

#include "fastshard/patches/band_scan.hpp"

#include <utility>

#include "fastshard/sampling/random.hpp"

namespace fastshard {
namespace {

struct Stretch {
  std::int64_t value;
  std::int64_t position;
  std::int64_t length;
};

// Calls take(stretch) for each run in one layer of a line that holds one of the values.
template <class Take>
void for_each_stretch(const ValueReader& reader, const Line& line, std::int64_t layer, const Take& take) {
  const double* elements = line.elements + layer;
  for (std::int64_t i = 0; i < line.length;) {
    const std::int64_t start = i++;
    const double element = elements[start * line.depth];
    while (i < line.length && elements[i * line.depth] == element) ++i;
    if (const std::int64_t value = reader.find(element); value >= 0)
      take(Stretch{value, line.position + start, i - start});
  }
}

// Whether a slab is too large to read at once, and each of its lines would span it.
bool is_read_in_subareas(const ValueReader& reader, const Band& band) {
  if (slab_of(band.extent) * reader.depth() <= elements_per_read) return false;
  Area corner{band.scene};
  for (int axis = 1; axis < max_cut_axes; ++axis)
    corner.extent[axis] = std::min<std::int64_t>(band.extent[axis], 2);
  std::vector<double> buffer;
  bool spans = true;
  reader.read(corner, buffer,
              [&](const Line& line) { spans = spans && line.length == slab_of(corner.extent); });
  return spans;
}

// The stretches that such a slab would give if it were read at once: layer by layer, and unbroken.
template <class Take>
void for_each_stretch_of_subareas(const ValueReader& reader, const Area& slab, std::vector<double>& buffer,
                                  const Take& take) {
  struct Layer {
    std::vector<Stretch> held;
    double last = NAN;
  };
  std::vector<Layer> layers(reader.depth());
  for_each_subarea(slab, reader, [&](const Area& subarea, std::int64_t first, std::int64_t) {
    Layer* layer = layers.data();
    reader.read(subarea, buffer, [&](const Line& line) {
      for (std::int64_t i = 0; i < line.depth; ++i, ++layer) {
        const double last = std::exchange(layer->last, line.elements[(line.length - 1) * line.depth + i]);
        for_each_stretch(reader, line, i, [&](const Stretch& found) {
          if (found.position > 0 || line.elements[i] != last)
            layer->held.push_back({found.value, first + found.position, 0});
          layer->held.back().length += found.length;
        });
      }
    });
    std::vector<Stretch>& held = layers[0].held;  // These wait for no others, but the last may go on.
    if (held.empty()) return;
    std::for_each(held.begin(), held.end() - 1, take);
    held.erase(held.begin(), held.end() - 1);
  });
  for (const Layer& layer : layers) std::ranges::for_each(layer.held, take);
}

// Gives a builder those runs of a stretch whose patches are allowed.
class AllowedRuns {
 public:
  AllowedRuns(const Tiling& tiling, const Band& band, const PlaceFlags& allowed)
      : tiling_(tiling), band_(band), grid_(tiling.over(band.extent)), allowed_(allowed) {}

  void add(PlaceSetBuilder& builder, std::int64_t position, std::int64_t end) const {
    const int last = tiling_.axes - 1;
    const std::int64_t width = band_.extent[last];
    const std::int64_t slab = slab_of(band_.extent);
    std::int64_t start = position;
    const auto flush = [&] {
      if (position > start) builder.add(start, position - start);
      start = position;
    };
    while (position < end) {
      const std::int64_t row = first_place(position / width);
      for (std::int64_t x = position % width; x < width && position < end; ++x) {
        const bool kept = allowed_[row + tiling_.place_centred_on(x, width, last)];
        if (!kept || last == 0) flush();
        ++position;
        if (!kept) start = position;
      }
      if (position % slab == 0) flush();
    }
    flush();
  }

 private:
  // Of the band's places that are centred on a row along the last cut axis.
  std::int64_t first_place(std::int64_t row) const {
    std::int64_t place = 0;
    std::int64_t stride = 1;
    for (int axis = tiling_.axes - 2; axis >= 0; row /= band_.extent[axis--]) {
      stride *= grid_.along[axis + 1].count;
      place += tiling_.place_centred_on(row % band_.extent[axis], band_.extent[axis], axis) * stride;
    }
    return place - band_.first * stride;
  }

  const Tiling& tiling_;
  const Band& band_;
  Grid grid_;
  const PlaceFlags& allowed_;
};

}  // namespace

std::vector<PlaceSet> find_focus(const ValueReader& reader, const Tiling& tiling, const Band& band,
                                 const PlaceFlags& allowed, const ReadReport& report) {
  const std::int64_t slab = slab_of(band.extent);
  const AllowedRuns runs(tiling, band, allowed);
  std::vector<PlaceSetBuilder> builders(reader.value_count(), {band.max_runs, derive_key(band.scene, 1)});
  const bool is_last = band.end == tiling.over(band.extent).along[0].count;
  const std::int64_t end = is_last ? band.extent[0] : band.end * tiling.unit[0] + tiling.lead(0);
  const std::int64_t per_read = slabs_per_read(reader, band.extent);
  const bool in_subareas = is_read_in_subareas(reader, band);
  std::vector<double> buffer;
  for (std::int64_t first = band.first == 0 ? 0 : band.first * tiling.unit[0] + tiling.lead(0); first < end;
       first += per_read) {
    Area slabs{band.scene, {first, 0, 0, 0}, band.extent};
    slabs.extent[0] = std::min(per_read, end - first);
    const auto take = [&](const Stretch& found) {
      const std::int64_t position = first * slab + found.position;
      allowed.empty() ? builders[found.value].add(position, found.length)
                      : runs.add(builders[found.value], position, position + found.length);
    };
    if (in_subareas) {
      for_each_stretch_of_subareas(reader, slabs, buffer, take);
    } else {
      reader.read(slabs, buffer, [&](const Line& line) {
        for (std::int64_t layer = 0; layer < line.depth; ++layer) for_each_stretch(reader, line, layer, take);
      });
    }
    report(slabs.extent[0] * slab);
  }
  std::vector<PlaceSet> sets;
  sets.reserve(builders.size());
  for (PlaceSetBuilder& builder : builders) sets.push_back(PlaceSetBuilder(std::move(builder)).finish());
  return sets;
}

}  // namespace fastshard
