// Counts of avoided values are summed over a sliding window of slabs and then, by prefix sums, along each
// other axis, so the time does not grow with the patch's size. Large slabs are taken in strips.

#include "fastshard/patches/band_scan.hpp"

#include <numeric>

namespace fastshard {
namespace {

constexpr std::int64_t bytes_per_strip = 96 << 20;

// Some neighbouring places along the second cut axis, seen as a scene of their own.
struct Strip {
  Area area;
  Grid grid;
  std::int64_t first_place;  // In a slab of the whole grid.
};

// For each position of a strip's slab: the window, and seven numbers.
std::int64_t bytes_per_position(const Limit& limit, const Tiling& tiling, const Band& band) {
  return std::min(tiling.size[0], band.extent[0]) * (limit.reader.depth() < 256 ? 1 : 8) + 7 * 8;
}

// Along the second cut axis. Neighbours both read a patch's height, so a strip is at least two high.
std::int64_t strip_height(const Limit& limit, const Tiling& tiling, const Band& band) {
  const std::int64_t row_bytes = band.extent[2] * band.extent[3] * bytes_per_position(limit, tiling, band);
  return std::min(std::max(bytes_per_strip / row_bytes, 2 * tiling.size[1]), band.extent[1]);
}

// The counts of avoided values at each position of a slab, summed over a window of slabs that only advances.
template <class Count>
class SlidingSums {
 public:
  SlidingSums(const ValueReader& reader, const Area& area, std::int64_t size, std::int64_t end,
              const ReadReport& report)
      : reader_(reader),
        area_(area),
        report_(report),
        slab_(slab_of(area.extent)),
        per_read_(slabs_per_read(reader, area.extent)),
        size_(std::min(size, area.extent[0])),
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
    Area slabs = area_;
    slabs.start[0] = first;
    slabs.extent[0] = read_end_ - first;
    for_each_subarea(slabs, reader_, [&](const Area& subarea, std::int64_t position, std::int64_t) {
      reader_.read(subarea, buffer_,
                   [&](const Line& line) { reader_.count(line, &counts_[position + line.position]); });
    });
    report_(std::ssize(counts_));
  }

  const ValueReader& reader_;
  const Area& area_;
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
  PatchSums(const Tiling& tiling, const Strip& strip)
      : tiling_(tiling), extent_(strip.area.extent), grid_(strip.grid) {}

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
  PerCut extent_;
  Grid grid_;
  std::array<std::vector<std::int64_t>, 2> sums_;
  std::vector<std::int64_t> prefix_;
};

template <class Count>
void apply_to_strip(const Limit& limit, const Tiling& tiling, const Band& band, const Strip& strip,
                    PlaceFlags& allowed, const ReadReport& report) {
  const GridAxis along = strip.grid.along[0];
  const std::int64_t places_per_slab = tiling.over(band.extent).count() / along.count;
  const auto end_of = [&](std::int64_t index) {
    return std::min(along.origin(index) + tiling.size[0], band.extent[0]);
  };
  PatchSums patch_sums(tiling, strip);
  const std::vector<std::int64_t> inside =
      patch_sums.of(std::vector<std::int64_t>(slab_of(strip.area.extent), limit.reader.depth()));
  std::vector<std::int64_t> most(inside.size());  // For each patch of a slab, at this height.
  std::int64_t least = 0;
  std::int64_t height = 0;
  SlidingSums<Count> window(limit.reader, strip.area, tiling.size[0], end_of(band.end - 1), report);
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
    allowed.clear_if((index - band.first) * places_per_slab + strip.first_place, std::ssize(most),
                     [&](std::int64_t i) { return counts[i] > most[i]; });
  }
}

}  // namespace

void apply_limit(const Limit& limit, const Tiling& tiling, const Band& band, PlaceFlags& allowed,
                 const ReadReport& report) {
  const Grid grid = tiling.over(band.extent);
  const GridAxis& along = grid.along[1];
  const std::int64_t height = strip_height(limit, tiling, band);
  const std::int64_t step =
      height == band.extent[1] ? along.count : (height - tiling.size[1]) / along.stride + 1;
  for (std::int64_t first = 0; first < along.count; first += step) {
    Strip strip{{band.scene, {0, along.origin(first), 0, 0}, band.extent},
                grid,
                first * grid.along[2].count * grid.along[3].count};
    GridAxis& own = strip.grid.along[1];
    own.count = std::min(step, along.count - first);
    own.last = along.origin(first + own.count - 1) - along.origin(first);
    strip.area.extent[1] = std::min(own.last + tiling.size[1], band.extent[1] - along.origin(first));
    limit.reader.depth() < 256 ? apply_to_strip<std::uint8_t>(limit, tiling, band, strip, allowed, report)
                               : apply_to_strip<std::int64_t>(limit, tiling, band, strip, allowed, report);
  }
}

std::int64_t limit_bytes(const Limit& limit, const Tiling& tiling, const Band& band) {
  return strip_height(limit, tiling, band) * band.extent[2] * band.extent[3] *
         bytes_per_position(limit, tiling, band);
}

}  // namespace fastshard
