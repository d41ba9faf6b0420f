#include "fastshard/patches/grid_reader.hpp"

#include <cmath>

#include "fastshard/sampling/random.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t max_pooled_elements = std::int64_t{1} << 21;

// Replaces an axis of a dense box by one entry for each pool.
std::vector<double> pooled(const std::vector<double>& box, const Shape& extent, std::size_t axis,
                           const std::vector<Interval>& pools, const GridReader::IsSought& is_sought) {
  const std::int64_t inner = element_count(Shape(extent.begin() + axis + 1, extent.end()));
  double unsought = 0;
  while (is_sought(unsought)) ++unsought;
  std::vector<double> result(box.size() / extent[axis] * pools.size(), unsought);
  double* to = result.data();
  for (const double* from = box.data(); from < box.data() + box.size(); from += extent[axis] * inner) {
    for (const Interval& pool : pools) {
      const double* entry = from + pool.start * inner;
      for (std::int64_t i = 0; i < inner && pool.extent > 0; ++i) {
        double value = entry[i];
        for (std::int64_t next = 1; next < pool.extent; ++next) {
          const double other = entry[next * inner + i];
          if (other != value && !is_sought(value)) value = other;
        }
        to[i] = value;
      }
      to += inner;
    }
  }
  return result;
}

}  // namespace

std::optional<GridReader> GridReader::find(const Scenes& scenes, const SceneArray& array, Pooling pooling) {
  const SceneGrid* const grid = scenes.grid();
  if (grid == nullptr) return std::nullopt;
  GridReader reader;
  reader.pooling_ = pooling;
  bool differs = false;
  for (const auto& placing : grid->placings_of(array.array())) {
    const int cut = array.axes().cut[reader.axes_.size()];
    Along& along = reader.axes_.emplace_back();
    if (cut < 0 || !placing) continue;
    along = {placing, pooling == Pooling::reachable ? scenes.unit(cut) : 1, scenes.size(cut)};
    if (pooling == Pooling::weighed) along.blur = grid->spill(scenes.letter(cut));
    if (pooling == Pooling::weighed_near) along.blur = grid->blur(scenes.letter(cut));
    const auto has_rest = [&](const AxisPlace& place) { return place.extent % along.unit != 0; };
    differs = differs || !placing->is_direct || !placing->ratio.is_one() || along.blur > 0 ||
              std::ranges::any_of(placing->places, has_rest);
  }
  return differs ? std::optional(reader) : std::nullopt;
}

Interval GridReader::pool_of(const Along& along, const AxisPlace& place, std::int64_t pixel) const {
  constexpr double rounding = 0x1p-17;  // That of a warp's fixed point.
  double centre = place.start + place.step * (static_cast<double>(pixel) + 0.5);
  if (place.is_reversed) centre = static_cast<double>(place.stored) - centre;
  double first = std::floor(centre + rounding);
  double last = first;
  if (const bool is_aligned = along.placing->is_aligned; is_aligned || pooling_ >= Pooling::weighed) {
    const double blended = std::max(along.placing->spacing > 0 ? place.step / 2 : place.step - 0.5, 0.5);
    const double reach = (is_aligned ? place.step / 2 : blended) + place.step * along.blur - 1e-7;
    first = std::floor(centre - reach);
    last = std::floor(centre + reach);
  }
  const auto inside = [&](double index) {
    return std::clamp<std::int64_t>(std::llround(index), 0, place.stored - 1);
  };
  const bool is_reached = pixel < std::max(place.extent / along.unit * along.unit, along.size);
  return {inside(first), is_reached ? inside(last) - inside(first) + 1 : 0};
}

void GridReader::read(const SceneArray& array, std::int64_t scene, Shape start, Shape extent, double* values,
                      std::int64_t step, const IsSought& is_sought) const {
  Shape first = start;
  Shape stored = extent;
  std::vector<std::vector<Interval>> pools(axes_.size());
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    if (!axes_[axis].placing) continue;
    const AxisPlace& place = axes_[axis].placing->at(scene);
    first[axis] = pool_of(axes_[axis], place, start[axis] + (place.is_reversed ? extent[axis] - 1 : 0)).start;
    stored[axis] = 1;
    for (std::int64_t i = 0; i < extent[axis]; ++i) {
      Interval& pool = pools[axis].emplace_back(pool_of(axes_[axis], place, start[axis] + i));
      pool.start -= first[axis];
      stored[axis] = std::max(stored[axis], pool.end());
    }
  }
  const auto outer = std::ranges::find_if(extent, [](std::int64_t each) { return each > 1; });
  if (element_count(stored) > max_pooled_elements && outer != extent.end()) {
    const std::int64_t whole = std::exchange(*outer, *outer / 2);
    read(array, scene, start, extent, values, step, is_sought);
    values += element_count(extent);
    start[outer - extent.begin()] += *outer;
    *outer = whole - *outer;
    return read(array, scene, start, extent, values, step, is_sought);
  }
  std::vector<double> box(element_count(stored));
  array.read(scene, first, stored, box.data(), step);
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    if (pools[axis].empty()) continue;
    box = pooled(box, stored, axis, pools[axis], is_sought);
    stored[axis] = extent[axis];
  }
  std::ranges::copy(box, values);
}

std::uint64_t GridReader::fingerprint() const {
  auto digest = static_cast<std::uint64_t>(pooling_);
  for (const Along& along : axes_) {
    if (!along.placing) continue;
    digest = derive_key(derive_key(digest, along.placing->fingerprint()), along.placing->spacing > 0 ? 1 : 0);
    digest = derive_key(digest, std::llround(along.blur * 1e6));
  }
  return digest;
}

}  // namespace fastshard
