// Resizes and warps. Coordinates and weights need doubles, which many GPUs are slow at, so they are
// tabulated first, once for each row and column.
#pragma once

#include "fastshard/cuda/kernels/values.hpp"

namespace fastshard::cuda {

constexpr int fraction_bits = 16;
constexpr std::int64_t one_pixel = std::int64_t{1} << fraction_bits;

inline std::int64_t reflected(std::int64_t index, std::int64_t extent) {
  if (index >= 0 && index < extent) return index;
  if (extent == 1) return 0;
  const std::int64_t period = 2 * (extent - 1);
  const std::int64_t phase = (index < 0 ? -index : index) % period;
  return phase < extent ? phase : period - phase;
}

// From an index of the scene, or -1. Whatever a mapping gives, nothing is read outside the box.
inline std::int32_t index_in_box(const Resampling& task, const Resampling::Side& side, std::int64_t index) {
  if (index < 0 || index >= side.scene) {
    if (task.padding == Resampling::Padding::constant || side.scene == 0) return -1;
    index = task.padding == Resampling::Padding::edge ? clipped<std::int64_t>(index, 0, side.scene - 1)
                                                      : reflected(index, side.scene);
  }
  return static_cast<std::int32_t>(clipped<std::int64_t>(index - side.box_first, 0, side.box_extent - 1));
}

inline bool is_filtered(const Resampling& task) {
  return task.separable && task.how == Resampling::How::linear;
}

// A resize reads along one stored axis for each output axis, and the other way round.
inline int crossed_axis(const Resampling& task, int axis) {
  return axis > 0 && task.sides[axis].slopes[axis] == 0 ? 3 - axis : axis;
}

inline double held(const Resampling::Side& side, double place) {
  if (side.held_extent == 0) return place;
  if (place + 0.5 < side.held_low) return least(place, -1.0);
  return place + 0.5 < side.held_high ? clipped(place, 0.0, side.held_extent - 1)
                                      : most(place, side.held_extent);
}

inline void tabulate_taps(const Resampling& task, const Resampling::Side& side, double place,
                          Resampling::Tap* taps) {
  const double radius = side.radius;
  std::int64_t first = -floor_to_whole(-(place - radius * (1 - 0x1p-24)));
  std::int64_t end = floor_to_whole(place + radius * (1 - 0x1p-24)) + 1;
  const std::int64_t edges[] = {side.first_edge, side.end_edge};
  for (const std::int64_t edge : edges)
    place + 0.5 >= static_cast<double>(edge) ? first = most(first, edge) : end = least(end, edge);
  const auto count = static_cast<std::int32_t>(least<std::int64_t>(end - first, side.taps));
  const auto weight = [&](int tap) { return radius - magnitude(static_cast<double>(first) - place + tap); };
  double total = 0;
  for (int tap = 0; tap < count; ++tap) total += weight(tap);
  taps[0].index = count;
  for (int tap = 0; tap < count; ++tap)
    taps[1 + tap] = {index_in_box(task, side, first + tap),
                     count == 1 ? 1 : static_cast<float>(weight(tap) * (1 / total))};
}

// Without a warp, a point stays on its side of an edge.
inline std::int64_t beside_edges(const Resampling::Side& side, std::int64_t term) {
  const std::int64_t first = side.first_edge * one_pixel;
  const std::int64_t last = (side.end_edge - 1) * one_pixel;
  if (term + one_pixel / 2 < first) return least(term, first - one_pixel);
  return term - one_pixel / 2 >= last ? most(term, last + one_pixel) : clipped(term, first, last);
}

// An item is an index along one of the output's axes. A warp has its terms of all three coordinates.
inline void tabulate(const Item& item) {
  const Resampling& task = item.task<Resampling>();
  int along = 0;
  std::uint32_t index = item.index;
  while (index >= task.sides[along].size) index -= task.sides[along++].size;
  const double from_centre = index - (task.sides[along].size - 1) / 2.0;
  if (is_filtered(task)) {
    const Resampling::Side& side = task.sides[crossed_axis(task, along)];
    return tabulate_taps(task, side, held(side, side.centre + side.slopes[along] * from_centre),
                         item.at<Resampling::Tap>(task.tables + side.table) + index * (side.taps + 1LL));
  }
  auto* const terms = item.at<std::int64_t>(task.tables + task.sides[along].table) + index * 3LL;
  for (int axis = 0; axis < 3; ++axis) {
    const Resampling::Side& side = task.sides[axis];
    const bool is_steepest = static_cast<int>(side.steepest) == along;
    const double place = side.slopes[along] * from_centre + (is_steepest ? side.centre : 0);
    const std::int64_t term = floor_to_whole((is_steepest ? held(side, place) : place) * one_pixel + 0.5);
    terms[axis] = task.separable && is_steepest ? beside_edges(side, term) : term;
  }
}

struct Place {
  Place(const Resampling& task, std::uint32_t index)
      : z(index / task.sides[2].size / task.sides[1].size),
        y(index / task.sides[2].size % task.sides[1].size),
        x(index % task.sides[2].size) {}

  std::int64_t along(int axis) const { return axis == 0 ? z : (axis == 1 ? y : x); }

  std::uint32_t z;
  std::uint32_t y;
  std::uint32_t x;
};

// One stored plane, padded, filled and in the working type.
struct StoredPlane {
  Bits operator()(std::int32_t z, std::int32_t y, std::int32_t x) const {
    if (data == nullptr || (z | y | x) < 0) return plane.pad;
    const Bits bits =
        load(data + z * task.sides[0].stride + y * task.sides[1].stride + x * task.sides[2].stride,
             task.stored.size);
    if (task.working.family != Family::real) return whole_in(bits, task.stored);
    if (task.working.size == 8) return bits_of(real_in<double>(bits, task.stored));
    const auto value = real_in<float>(bits, task.stored);
    if (!task.fills) return bits_of(value);
    const auto* const nodata = following<double>(following<Resampling::Plane>(&task), task.planes);
    bool missing = is_nan(value);
    for (std::uint32_t each = 0; each < task.nodata; ++each)
      missing = missing || real_in<double>(bits, task.stored) == nodata[each];
    return bits_of(missing ? plane.fill : value);
  }

  const Resampling& task;
  const Resampling::Plane& plane;
  const char* data;
};

inline char* target_in_plane(const Item& item, const Resampling& task, std::uint32_t plane) {
  return item.at<char>(item.entry.to + (std::uint64_t{plane} * item.entry.items + item.index) * task.to_size);
}

// `sample` gives a StoredPlane's value at this item's place.
template <class Sample>
void make_planes(const Item& item, const Resampling& task, const Sample& sample) {
  for (std::uint32_t number = 0; number < task.planes; ++number) {
    const Resampling::Plane& plane = following<Resampling::Plane>(&task)[number];
    Bits sampled[2] = {};
    for (int term = 0; term < (plane.partner != 0 ? 2 : 1); ++term) {
      const std::int64_t offset = term == 0 ? plane.offset : plane.partner_offset;
      const Bits found = sample(StoredPlane{
          task, plane, offset == outside ? nullptr : item.at<const char>(item.entry.from + offset)});
      (term == 0 ? sampled[0] : sampled[1]) = found;
    }
    Elements<1> element{{sampled[0]}, {plane.channel}};
    const float own = plane.own * real_of<float>(sampled[0]);
    if (plane.own != 1) element.bits[0] = bits_of(own);
    // A term of weight 0 is left out, lest it bring in a NaN.
    if (plane.partner != 0)
      element.bits[0] = bits_of((plane.own != 0 ? own : -0.0F) + plane.partner * real_of<float>(sampled[1]));
    for (const Op* op = first_op(item, task.values); op != nullptr; op = op_after(*op)) apply(*op, element);
    store(target_in_plane(item, task, number), task.to_size, element.bits[0]);
  }
}

inline void resize(const Item& item) {
  const Resampling& task = item.task<Resampling>();
  const Place place(task, item.index);
  const auto taps_of = [&](int axis) {
    const Resampling::Side& side = task.sides[axis];
    return item.at<const Resampling::Tap>(task.tables + side.table) +
           place.along(crossed_axis(task, axis)) * (side.taps + 1);
  };
  const Resampling::Tap* const deep = taps_of(0);
  const Resampling::Tap* const down = taps_of(1);
  const Resampling::Tap* const across = taps_of(2);
  make_planes(item, task, [&](const StoredPlane& source) {
    float sum = -0.0F;
    for (int x = 1; x <= across->index; ++x) {
      float column = -0.0F;
      for (int z = 1; z <= deep->index; ++z) {
        for (int y = 1; y <= down->index; ++y)
          column += deep[z].weight * down[y].weight *
                    real_of<float>(source(deep[z].index, down[y].index, across[x].index));
      }
      sum += across[x].weight * column;
    }
    return bits_of(sum);
  });
}

// The two indices around a coordinate.
struct Neighbours {
  std::int32_t index(int which) const { return which == 0 ? low : high; }
  float weight(int which) const { return which == 0 ? 1 - fraction : fraction; }
  Bits blend(Bits first, Bits second) const {
    return bits_of((1 - fraction) * real_of<float>(first) +
                   fraction * (fraction > 0 ? real_of<float>(second) : 0));
  }

  std::int32_t low;
  std::int32_t high;
  float fraction;
};

// The label whose neighbours weigh most, and of several the one with the lowest bits.
template <int count>
Bits elected(const Bits* near, const Neighbours* sides, int size) {
  const Type type{Family::signed_whole, static_cast<std::uint8_t>(size)};
  Bits best = near[0];
  float heaviest = 0;
  for (int tap = 0; tap < count; ++tap) {
    const std::int64_t own = whole_in(near[tap], type);
    float total = 0;
    for (int other = tap; other < count; ++other) {
      const float row = sides[1].weight(other >> 1 & 1);
      const float weight =
          (count == 8 ? sides[0].weight(other >> 2) * row : row) * sides[2].weight(other & 1);
      total += whole_in(near[other], type) == own ? weight : 0;
    }
    if (total > heaviest || (total == heaviest && own < whole_in(best, type))) best = near[tap];
    heaviest = most(heaviest, total);
  }
  return best;
}

template <int count>
Bits interpolated(const StoredPlane& source, const Neighbours* sides) {
  Bits near[count];
  for (int tap = 0; tap < count; ++tap)
    near[tap] = source(sides[0].index(tap >> 2), sides[1].index(tap >> 1 & 1), sides[2].index(tap & 1));
  if (source.task.how == Resampling::How::vote) return elected<count>(near, sides, source.task.working.size);
  if constexpr (count == 8) {
    for (int tap = 0; tap < 4; ++tap) near[tap] = sides[0].blend(near[tap], near[tap + 4]);
  }
  return sides[2].blend(sides[1].blend(near[0], near[2]), sides[1].blend(near[1], near[3]));
}

inline void warp(const Item& item) {
  const Resampling& task = item.task<Resampling>();
  const Place place(task, item.index);
  const bool nearest = task.how == Resampling::How::nearest;
  Neighbours sides[3];
  for (int axis = 0; axis < 3; ++axis) {
    std::int64_t point = nearest ? one_pixel / 2 : 0;
    for (int along = 0; along < 3; ++along)
      point +=
          item.at<const std::int64_t>(task.tables + task.sides[along].table)[place.along(along) * 3 + axis];
    const std::int64_t low = point >> fraction_bits;
    sides[axis] = {index_in_box(task, task.sides[axis], low), index_in_box(task, task.sides[axis], low + 1),
                   static_cast<float>(static_cast<std::int32_t>(point & (one_pixel - 1))) * 0x1p-16F};
  }
  make_planes(item, task, [&](const StoredPlane& source) {
    if (nearest) return source(sides[0].low, sides[1].low, sides[2].low);
    return task.flat ? interpolated<4>(source, sides) : interpolated<8>(source, sides);
  });
}

// An element shows the scene if its centre lies on one of that's pixels.
inline void blank_outside(const Item& item) {
  const Resampling& task = item.task<Resampling>();
  const Place place(task, item.index);
  bool inside = true;
  for (const Resampling::Side& side : task.sides) {
    double index = side.start;
    for (int along = 0; along < 3; ++along)
      index += side.slopes[along] * static_cast<double>(place.along(along));
    index = held(side, index);
    inside = inside && index >= -0.5 && index < static_cast<double>(side.scene) - 0.5;
  }
  for (std::uint32_t plane = 0; plane < task.planes; ++plane) {
    if (!inside || following<Resampling::Plane>(&task)[plane].is_padding)
      store(target_in_plane(item, task, plane), task.to_size, task.blank);
  }
}

}  // namespace fastshard::cuda
