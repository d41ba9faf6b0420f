#include "fastshard/store/loads.hpp"

#include <tuple>

namespace fastshard {
namespace {

// Picking out anything shorter costs more than taking what lies between, which storage reads anyway.
constexpr std::int64_t min_run_bytes = 256;

std::int64_t with_slack(std::int64_t bytes) { return bytes + bytes / 4; }

// The axes from the one whose elements lie closest in the file to the one whose lie farthest.
void order_axes(const Segment& segment, std::vector<int>& order) {
  order.resize(segment.strides.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (!segment.c_order)
    std::ranges::stable_sort(order.begin(), order.end() - 1, {},
                             [&](int axis) { return segment.strides[axis]; });
}

// What is held of one axis.
struct Held {
  Interval span;
  const std::vector<std::int64_t>* indices = nullptr;

  std::int64_t count() const { return indices != nullptr ? std::ssize(*indices) : span.extent; }
};

std::int64_t volume_of(const std::vector<Held>& held, std::int64_t element_bytes) {
  for (const Held& axis : held) element_bytes *= axis.count();
  return element_bytes;
}

// A box of the region with its inner axes made whole, as far as their runs would be too short.
std::vector<Held> least_held(const Region& region, const Segment& segment, const std::vector<int>& order) {
  std::vector<Held> held;
  held.reserve(region.axes.size());
  for (const Region::Axis& axis : region.axes)
    held.push_back({axis.span, axis.indices.empty() ? nullptr : &axis.indices});
  std::int64_t run = size_of(region.array->dtype);
  for (const int axis : order) {
    const std::int64_t adjacent = held[axis].indices != nullptr ? 1 : held[axis].span.extent;
    if (region.axes[axis].moving >= 0 || run * adjacent >= min_run_bytes) break;
    held[axis] = {axis == 0 ? held[0].span : Interval{0, segment.shape[axis]}};
    run *= held[axis].span.extent;
  }
  return held;
}

// Whether boxes of the region may be widened beyond that.
bool is_cropped(const Region& region) {
  for (std::size_t axis = 1; axis < region.axes.size(); ++axis) {
    const Region::Axis& side = region.axes[axis];
    if (side.moving >= 0 || side.span.extent < region.array->row_shape[axis - 1]) return true;
  }
  return false;
}

class Planner {
 public:
  Planner(const Files& files, const Region& region, bool buffered, Fetch& fetch)
      : files_(files), region_(region), buffered_(buffered), fetch_(fetch), cropped_(is_cropped(region)) {}

  // Of one segment, and sorted.
  void plan_segment(std::span<const Need* const> needs) {
    const Segment& segment = *needs[0]->box.segment;
    if (segment_ == nullptr || !segment_->c_order || !segment.c_order) {
      order_axes(segment, order_);
      least_ = least_held(region_, segment, order_);
    }
    segment_ = &segment;
    // Picked rows seldom coincide, and the job reads those that do only once.
    const std::int64_t reach = least_[0].indices != nullptr ? -1 : least_[0].span.extent;
    while (!needs.empty()) {
      std::size_t count = 1;
      while (count < needs.size() && needs[count]->box.row - needs[count - 1]->box.row <= reach) ++count;
      plan_neighbours(needs.first(count));
      needs = needs.subspan(count);
    }
  }

 private:
  Interval span_of(const Box& box, int axis) const {
    if (region_.axes[axis].moving >= 0) return box.span(axis);
    return {least_[axis].span.start + (axis == 0 ? box.row : 0), least_[axis].span.extent};
  }

  std::int64_t bytes_apart(std::span<const Need* const> needs) const {
    if (!region_.varies) return std::ssize(needs) * volume_of(least_, element_bytes_);
    std::int64_t total = 0;
    for (const Need* need : needs) {
      std::int64_t bytes = element_bytes_;
      for (int axis = 0; axis < std::ssize(least_); ++axis)
        bytes *= region_.axes[axis].moving >= 0 ? need->box.count(axis) : least_[axis].count();
      total += bytes;
    }
    return total;
  }

  // Holds them as one box if that is hardly larger than they are together, and else tries each half.
  void plan_neighbours(std::span<const Need* const> needs) {
    held_ = least_;
    for (int axis = 0; axis < std::ssize(held_); ++axis) {
      if (axis > 0 && region_.axes[axis].moving < 0) continue;
      Interval& all = held_[axis].span = span_of(needs[0]->box, axis);
      for (const Need* need : needs.subspan(1)) {
        const Interval span = span_of(need->box, axis);
        const std::int64_t start = std::min(all.start, span.start);
        all = {start, std::max(all.end(), span.end()) - start};
      }
    }
    const std::int64_t apart = bytes_apart(needs);
    const std::int64_t allowed = cropped_ ? with_slack(apart) : apart;
    if (volume_of(held_, element_bytes_) > allowed) {
      const std::size_t half = split_point(needs);
      plan_neighbours(needs.first(half));
      plan_neighbours(needs.subspan(half));
      return;
    }
    if (cropped_) widen(allowed);
    add_load(needs);
  }

  // The boundary between two rows that is nearest to the middle, or else the middle.
  static std::size_t split_point(std::span<const Need* const> needs) {
    const std::size_t middle = needs.size() / 2;
    const auto same = std::ranges::equal_range(needs, needs[middle]->box.row, {},
                                               [](const Need* need) { return need->box.row; });
    if (same.begin() != needs.begin()) return same.begin() - needs.begin();
    return same.end() != needs.end() ? same.end() - needs.begin() : middle;
  }

  // Whole lines make one run of a plane. Only the innermost cut gains, and only by what a read would join.
  void widen(std::int64_t allowed) {
    for (const int axis : order_) {
      Held& side = held_[axis];
      const std::int64_t whole = segment_->shape[axis];
      if (axis == 0 || side.indices != nullptr) return;
      if (side.span.extent == whole) continue;
      const bool joined_anyway = (whole - side.span.extent) * segment_->strides[axis] < Extent::free_gap;
      if (joined_anyway && volume_of(held_, element_bytes_) / side.span.extent * whole <= allowed)
        side.span = {0, whole};
      return;
    }
  }

  void add_load(std::span<const Need* const> needs) {
    const Segment& segment = *segment_;
    Load load{&files_, segment.file, segment.offset, element_bytes_, segment.strides[0], nullptr};
    std::int64_t bytes = element_bytes_;
    std::uint64_t packed = 0;
    strides_.resize(held_.size());
    steps_.clear();
    for (const int axis : order_) {
      const Held& side = held_[axis];
      const std::int64_t stride = segment.strides[axis];
      strides_[axis] = std::exchange(bytes, bytes * side.count());
      if (side.indices != nullptr) packed |= std::uint64_t{1} << axis;
      if (axis == 0 && segment.runs) break;
      load.offset += side.span.start * stride;
      if (steps_.empty() && side.indices == nullptr && stride == load.run_bytes) {
        load.run_bytes *= side.count();
      } else if (side.count() > 1) {
        steps_.insert(steps_.begin(),
                      {side.count(), stride, side.indices != nullptr ? side.indices->data() : nullptr});
      }
    }
    if (buffered_) {
      load.target = fetch_.allocate(bytes, load);
      if (load.target == nullptr) return;
      const BoxView whole{load.target, fetch_.keep_strides(strides_), packed, segment.c_order,
                          segment.big_endian};
      for (const Need* need : needs) {
        *need->view = whole;
        for (int axis = 0; axis < std::ssize(held_); ++axis)
          need->view->data += (need->box.span(axis).start - held_[axis].span.start) * strides_[axis];
      }
    }
    segment.runs ? add_by_run(load) : fetch_.add(load, steps_);
  }

  // `row` is the load of one row, as if that began the file.
  void add_by_run(const Load& row) {
    const Held& rows = held_[0];
    const std::int64_t stride = segment_->strides[0];
    const bool are_whole = steps_.empty() && row.run_bytes == stride;
    if (!are_whole) steps_.insert(steps_.begin(), {1, stride, nullptr});
    for (std::int64_t entry = 0, count = 0; entry < rows.count(); entry += count) {
      const std::int64_t first = rows.span.start + (rows.indices != nullptr ? (*rows.indices)[entry] : entry);
      count = rows.indices != nullptr ? 1 : std::min(rows.count() - entry, segment_->runs->rows_left(first));
      Load load = row;
      load.offset += segment_->offset_of(first);
      if (load.target != nullptr) load.target += entry * strides_[0];
      (are_whole ? load.run_bytes : steps_[0].count) = are_whole ? count * stride : count;
      fetch_.add(load, steps_);
    }
  }

  const Files& files_;
  const Region& region_;
  const bool buffered_;
  Fetch& fetch_;
  const bool cropped_;
  const std::int64_t element_bytes_ = size_of(region_.array->dtype);
  const Segment* segment_ = nullptr;
  std::vector<int> order_;
  std::vector<Held> least_;
  std::vector<Held> held_;
  Shape strides_;
  std::vector<Load::Step> steps_;
};

}  // namespace

std::int64_t most_held_bytes(const Region& region) {
  std::int64_t most = 0;
  std::vector<int> order;
  bool seen_c_order = false;
  for (const Segment& segment : region.array->segments) {
    if (segment.c_order && std::exchange(seen_c_order, true)) continue;
    order_axes(segment, order);
    most = std::max(most, volume_of(least_held(region, segment, order), size_of(region.array->dtype)));
    if (region.array->c_order) break;
  }
  if (!is_cropped(region)) return most;
  const bool even = region.array->uneven.empty();
  return even ? std::min(with_slack(most) + 1,
                         std::max(most, region.axes[0].count() * region.array->row_bytes()))
              : with_slack(most) + 1;
}

// By its own segment, whose axes may be longer than the first's.
std::int64_t most_held_bytes(const Box& box) {
  std::vector<int> order;
  order_axes(*box.segment, order);
  std::vector<Held> held = least_held(*box.region, *box.segment, order);
  for (const int axis : box.region->moving_axes) {
    if (box.region->varies) held[axis].span.extent = box.count(axis);
  }
  const std::int64_t bytes = volume_of(held, size_of(box.region->array->dtype));
  return is_cropped(*box.region) ? with_slack(bytes) + 1 : bytes;
}

void plan_loads(const Files& files, std::span<Need> needs, bool buffered, Fetch& fetch) {
  if (needs.empty()) return;
  const Region& region = *needs[0].box.region;
  // Boxes are large and lie apart, so their keys are sorted in their place.
  std::vector<std::tuple<const Segment*, std::int64_t, std::int64_t, const Need*>> keys;
  keys.reserve(needs.size());
  for (const Need& need : needs)
    keys.emplace_back(need.box.segment, need.box.row, region.moves ? need.box.moved[0].start : 0, &need);
  std::ranges::sort(keys);
  std::vector<const Need*> sorted;
  Planner planner(files, region, buffered, fetch);
  for (auto key = keys.begin(); key != keys.end(); sorted.clear()) {
    for (const Segment* segment = std::get<0>(*key); key != keys.end() && std::get<0>(*key) == segment; ++key)
      sorted.push_back(std::get<3>(*key));
    planner.plan_segment(sorted);
  }
}

}  // namespace fastshard
