// A slab is the positions that share an index on the first cut axis. Counts of avoided values are summed
// over a sliding window of slabs and then, by prefix sums, along each other axis, so the time does not grow
// with the patch's size.

#include "fastshard/patches/band_scan.hpp"

#include <numeric>
#include <utility>

#include "fastshard/patches/place_flags.hpp"
#include "fastshard/sampling/random.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t elements_per_read = std::int64_t{1} << 18;

std::int64_t slab_of(const PerAxis& extent) { return extent[1] * extent[2] * extent[3]; }

std::int64_t slabs_per_read(const ValueReader& reader, const PerAxis& extent) {
  return std::max<std::int64_t>(
      1, elements_per_read / std::max<std::int64_t>(1, slab_of(extent) * reader.depth()));
}

Area slabs(const Band& band, std::int64_t first, std::int64_t count) {
  return {band.scene, {first, 0, 0, 0}, {count, band.extent[1], band.extent[2], band.extent[3]}};
}

// The counts of avoided values at each position of a slab, summed over a window of slabs that only advances.
template <class Count>
class SlidingSums {
 public:
  SlidingSums(const ValueReader& reader, const Band& band, std::int64_t size, std::int64_t end,
              const ReadReport& report)
      : reader_(reader),
        band_(band),
        report_(report),
        slab_(slab_of(band.extent)),
        per_read_(slabs_per_read(reader, band.extent)),
        size_(std::min(size, band.extent[0])),
        end_(end),
        window_(size_ * slab_),
        sums_(slab_) {}

  const std::vector<std::int64_t>& sums() const { return sums_; }
  std::int64_t total() const { return total_; }

  void move_to(std::int64_t first, std::int64_t end) {
    for (; low_ < std::min(first, high_); ++low_) add(&window_[low_ % size_ * slab_], -1);
    low_ = first;
    for (high_ = std::max(high_, first); high_ < end; ++high_) {
      if (high_ >= read_end_) read_from(high_);
      const Count* counts = &counts_[(high_ - read_first_) * slab_];
      std::copy_n(counts, slab_, &window_[high_ % size_ * slab_]);
      add(counts, 1);
    }
  }

 private:
  void add(const Count* counts, std::int64_t sign) {
    std::int64_t total = 0;
    std::int64_t* sums = sums_.data();
    for (const Count count : std::span(counts, slab_)) {
      *sums++ += sign * count;
      total += count;
    }
    total_ += sign * total;
  }

  void read_from(std::int64_t first) {
    read_first_ = first;
    read_end_ = std::min(first + per_read_, end_);
    counts_.assign((read_end_ - first) * slab_, 0);
    reader_.read(slabs(band_, first, read_end_ - first), buffer_,
                 [&](const Line& line) { reader_.count(line, &counts_[line.position]); });
    report_(std::ssize(counts_));
  }

  const ValueReader& reader_;
  const Band& band_;
  const ReadReport& report_;
  std::int64_t slab_;
  std::int64_t per_read_;
  std::int64_t size_;
  std::int64_t end_;
  std::vector<Count> window_;  // A ring of the slabs from low_ to high_.
  std::vector<std::int64_t> sums_;
  std::int64_t total_ = 0;
  std::int64_t low_ = 0;
  std::int64_t high_ = 0;
  std::vector<double> buffer_;
  std::vector<Count> counts_;  // Of the slabs from read_first_ to read_end_.
  std::int64_t read_first_ = 0;
  std::int64_t read_end_ = 0;
};

// Turns a number for each position of a slab into their sum over each patch.
class PatchSums {
 public:
  PatchSums(const Tiling& tiling, const PerAxis& extent)
      : tiling_(tiling), extent_(extent), grid_(tiling.over(extent)) {}

  const std::vector<std::int64_t>& of(const std::vector<std::int64_t>& slab) {
    std::int64_t inner = 1;
    const std::vector<std::int64_t>* numbers = &slab;
    for (int axis = tiling_.axes - 1; axis > 0; inner *= grid_.along[axis--].count) {
      std::vector<std::int64_t>& sums = sums_[axis % 2];
      sum_along(axis, inner, *numbers, sums);
      numbers = &sums;
    }
    return *numbers;
  }

 private:
  void sum_along(int axis, std::int64_t inner, const std::vector<std::int64_t>& numbers,
                 std::vector<std::int64_t>& sums) {
    const GridAxis along = grid_.along[axis];
    const std::int64_t extent = extent_[axis];
    const std::int64_t size = tiling_.size[axis];
    const std::int64_t outer = std::ssize(numbers) / (extent * inner);
    sums.resize(outer * along.count * inner);
    prefix_.resize((extent + 1) * inner);
    std::int64_t* const prefix = prefix_.data();
    std::fill_n(prefix, inner, 0);
    std::int64_t* out = sums.data();
    for (const std::int64_t* in = numbers.data(); in != numbers.data() + numbers.size();
         in += extent * inner) {
      if (inner == 1) {  // The last axis, which has the most numbers.
        std::partial_sum(in, in + extent, prefix + 1);
        for (std::int64_t index = 0; index < along.count; ++index)
          *out++ = prefix[std::min(along.origin(index) + size, extent)] - prefix[along.origin(index)];
        continue;
      }
      for (std::int64_t i = 0; i < extent * inner; ++i) prefix[i + inner] = prefix[i] + in[i];
      for (std::int64_t index = 0; index < along.count; ++index) {
        const std::int64_t* low = prefix + along.origin(index) * inner;
        const std::int64_t* high = prefix + std::min(along.origin(index) + size, extent) * inner;
        for (std::int64_t i = 0; i < inner; ++i) *out++ = high[i] - low[i];
      }
    }
  }

  Tiling tiling_;
  PerAxis extent_;
  Grid grid_;
  std::array<std::vector<std::int64_t>, 2> sums_;
  std::vector<std::int64_t> prefix_;
};

template <class Count>
void apply_limit(const Limit& limit, const Tiling& tiling, const Band& band, PlaceFlags& allowed,
                 const ReadReport& report) {
  const GridAxis along = tiling.over(band.extent).along[0];
  const auto end_of = [&](std::int64_t index) {
    return std::min(along.origin(index) + tiling.size[0], band.extent[0]);
  };
  PatchSums patch_sums(tiling, band.extent);
  const std::vector<std::int64_t> inside =
      patch_sums.of(std::vector<std::int64_t>(slab_of(band.extent), limit.reader.depth()));
  std::vector<std::int64_t> most(inside.size());  // For each patch of a slab, at this height.
  std::int64_t least = 0;
  std::int64_t height = 0;
  SlidingSums<Count> window(limit.reader, band, tiling.size[0], end_of(band.end - 1), report);
  for (std::int64_t index = band.first; index < band.end; ++index) {
    window.move_to(along.origin(index), end_of(index));
    if (height != end_of(index) - along.origin(index)) {
      height = end_of(index) - along.origin(index);
      std::ranges::transform(inside, most.begin(),
                             [&](std::int64_t elements) { return limit.most_of(elements * height); });
      least = std::ranges::min(most);
    }
    if (window.total() <= least) continue;
    const std::int64_t* counts = patch_sums.of(window.sums()).data();
    allowed.clear_if((index - band.first) * std::ssize(most), std::ssize(most),
                     [&](std::int64_t i) { return counts[i] > most[i]; });
  }
}

// For each position of a slab, which patch of the grid's slab is centred on it.
std::vector<std::int64_t> centred_places(const Tiling& tiling, const PerAxis& extent) {
  const Grid grid = tiling.over(extent);
  std::vector<std::int64_t> places{0};
  for (int axis = 1; axis < tiling.axes; ++axis) {
    for (const std::int64_t outer : std::exchange(places, {})) {
      for (std::int64_t i = 0; i < extent[axis]; ++i)
        places.push_back(outer * grid.along[axis].count + tiling.centred_on(i, extent[axis], axis));
    }
  }
  return places;
}

// Calls take(value, position, length) for each run in a line that holds one of the values.
template <class Take>
void for_each_stretch(const ValueReader& reader, const Line& line, const Take& take) {
  for (std::int64_t layer = 0; layer < line.depth; ++layer) {
    const double* elements = line.elements + layer;
    for (std::int64_t i = 0; i < line.length;) {
      const std::int64_t start = i++;
      const double element = elements[start * line.depth];
      while (i < line.length && elements[i * line.depth] == element) ++i;
      if (const std::int64_t value = reader.find(element); value >= 0)
        take(value, line.position + start, i - start);
    }
  }
}

// `allowed` is empty if every place is.
std::vector<PlaceSet> find_focus(const ValueReader& reader, const Tiling& tiling, const Band& band,
                                 const PlaceFlags& allowed, const ReadReport& report) {
  const Grid grid = tiling.over(band.extent);
  const std::int64_t slab = slab_of(band.extent);
  const std::int64_t places_per_slab = grid.count() / grid.along[0].count;
  const std::vector<std::int64_t> centred = allowed.empty() ? Shape() : centred_places(tiling, band.extent);
  std::vector<PlaceSetBuilder> builders(reader.value_count(), {band.max_runs, derive_key(band.scene, 1)});
  const auto add_allowed = [&](PlaceSetBuilder& builder, std::int64_t position, std::int64_t end) {
    while (position < end) {
      const std::int64_t index = position / slab;
      const std::int64_t first_place =
          (tiling.centred_on(index, band.extent[0], 0) - band.first) * places_per_slab;
      const std::int64_t stop = std::min(end, (index + 1) * slab);
      const std::int64_t start = position;
      const auto is_kept = [&](std::int64_t at) { return allowed[first_place + centred[at - index * slab]]; };
      const bool kept = is_kept(position++);
      while (position < stop && is_kept(position) == kept) ++position;
      if (kept) builder.add(start, position - start);
    }
  };

  const std::int64_t end = band.end == grid.along[0].count ? band.extent[0] : band.end + tiling.size[0] / 2;
  const std::int64_t per_read = slabs_per_read(reader, band.extent);
  std::vector<double> buffer;
  for (std::int64_t first = band.first == 0 ? 0 : band.first + tiling.size[0] / 2; first < end;
       first += per_read) {
    const std::int64_t count = std::min(per_read, end - first);
    reader.read(slabs(band, first, count), buffer, [&](const Line& line) {
      for_each_stretch(reader, line, [&](std::int64_t value, std::int64_t position, std::int64_t length) {
        position += first * slab;
        allowed.empty() ? builders[value].add(position, length)
                        : add_allowed(builders[value], position, position + length);
      });
    });
    report(count * slab);
  }
  std::vector<PlaceSet> sets(builders.size());
  std::ranges::transform(builders, sets.begin(), &PlaceSetBuilder::finish);
  return sets;
}

}  // namespace

ScenePlaces scan_band(const Search& search, const Band& band, const ReadReport& report) {
  const Grid grid = search.tiling.over(band.extent);
  const std::int64_t places_per_slab = grid.count() / grid.along[0].count;
  const std::int64_t places = (band.end - band.first) * places_per_slab;
  PlaceFlags allowed(search.limits.empty() ? 0 : places);
  for (const Limit& limit : search.limits) {
    limit.reader.depth() < 256 ? apply_limit<std::uint8_t>(limit, search.tiling, band, allowed, report)
                               : apply_limit<std::int64_t>(limit, search.tiling, band, allowed, report);
  }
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

bool is_allowed(const Search& search, const Patch& patch, const PerAxis& extent, const ReadReport& report) {
  Area inside{patch.scene};
  for (int axis = 0; axis < search.tiling.axes; ++axis) {
    inside.start[axis] = std::max<std::int64_t>(patch.origin[axis], 0);
    inside.extent[axis] =
        std::min(patch.origin[axis] + search.tiling.size[axis], extent[axis]) - inside.start[axis];
    if (inside.extent[axis] <= 0) return true;
  }
  std::vector<double> buffer;
  return std::ranges::none_of(search.limits, [&](const Limit& limit) {
    const std::int64_t per_read = slabs_per_read(limit.reader, inside.extent);
    const std::int64_t end = inside.start[0] + inside.extent[0];
    std::int64_t count = 0;
    for (Area part = inside; part.start[0] < end; part.start[0] += per_read) {
      part.extent[0] = std::min(per_read, end - part.start[0]);
      limit.reader.read(part, buffer, [&](const Line& line) {
        for (const double element : std::span(line.elements, line.length * line.depth))
          count += limit.reader.find(element) >= 0 ? 1 : 0;
      });
      report(part.extent[0] * slab_of(part.extent));
    }
    const std::int64_t elements = inside.extent[0] * slab_of(inside.extent) * limit.reader.depth();
    return count > limit.most_of(elements);
  });
}

}  // namespace fastshard
