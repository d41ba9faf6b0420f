#include "fastshard/cpu/sweeps.hpp"

#include <numeric>

namespace fastshard {
namespace {

// The field's elements in a view.
struct Walk {
  std::vector<StridedAxis> axes;
  std::int64_t offset = 0;
};

Walk walk_of(const std::vector<Axis>& axes, int orientation, const Region& region, const BoxView& view) {
  Walk walk;
  for (const Axis& axis : axes) {
    const AxisMap map = AxisMap::oriented(axes, axis, {.orientation = orientation});
    const Region::Axis& side = region.axes[map.stored];
    const std::int64_t start = side.moving >= 0 ? map.picture.start + map.crop : side.span.start;
    const auto place = [&](std::int64_t entry) {
      return view.place(region, map.stored, map.unpadded(entry) - start);
    };
    StridedAxis& strided =
        walk.axes.emplace_back(StridedAxis{axis.name, map.extent, view.strides[map.stored], {}});
    for (std::int64_t entry = 0; entry < std::ssize(map.indices); ++entry)
      strided.indices.push_back(place(entry));
    if (!map.indices.empty()) continue;
    walk.offset += place(0) * strided.stride;
    if (map.flipped) strided.stride = -strided.stride;
  }
  return walk;
}

// Two sweeps, by way of a dense copy whose innermost axes are `inner`.
std::pair<Sweep, Sweep> by_way_of_planes(Walk walk, std::string_view inner, const Values& values,
                                         const Kernels& kernels) {
  std::vector<std::size_t> order(walk.axes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return inner.find(walk.axes[i].name) + 1; });
  std::vector<StridedAxis> planar(order.size());
  std::int64_t stride = size_of(values.from);
  for (std::size_t i = order.size(); i-- > 0;) {
    StridedAxis& axis = walk.axes[order[i]];
    planar[i] = axis;
    axis.indices.clear();
    axis.stride = stride;
    stride *= axis.extent;
  }
  return {Sweep(planar, walk.offset, values_of(values.from, values.from), kernels),
          Sweep(walk.axes, 0, values, kernels)};
}

Sweep plan_sweeps(const Walk& walk, const Values& values, const Kernels& kernels,
                  std::optional<Sweep>& second) {
  Sweep single(walk.axes, walk.offset, values, kernels);
  const auto has = [&](char name) { return std::ranges::count(walk.axes, name, &StridedAxis::name) > 0; };
  if (!single.scalar() || !has('H') || !has('W')) return single;
  // What is scalar work at once, such as turning and interleaving, is often not in two steps.
  for (const std::string_view inner : {"HW", "WH", "CW", "WC", "HC"}) {
    std::pair<Sweep, Sweep> both = by_way_of_planes(walk, inner, values, kernels);
    if (both.first.scalar() || both.second.scalar()) continue;
    second = std::move(both.second);
    return std::move(both.first);
  }
  return single;
}

}  // namespace

Sweeps::Sweeps(const Recipe::Moving& moving, int orientation, const Region& region, const BoxView& view,
               const Kernels& kernels)
    : first_(plan_sweeps(walk_of(moving.axes, orientation, region, view), moving.values, kernels, second_)),
      scratch_bytes_(first_.scratch_bytes()) {
  if (!second_) return;
  planar_bytes_ = whole_lines(elements_of(moving.axes) * size_of(moving.values.from));
  scratch_bytes_ = planar_bytes_ + std::max(scratch_bytes_, second_->scratch_bytes());
}

void Sweeps::run(const Transfer& transfer, Crew::Seat& seat, std::byte* planar) const {
  if (!second_) return first_.run(transfer, seat);
  first_.run({transfer.source, planar, transfer.scratch, transfer.upcoming}, seat);
  second_->run({planar, transfer.target, transfer.scratch, {}, transfer.seam}, seat);
}

void Sweeps::run_alone(Transfer transfer) const {
  static thread_local Crew::Seat alone;  // A fault would jump over its destructor.
  std::byte* const planar = std::exchange(transfer.scratch, transfer.scratch + planar_bytes_);
  run(transfer, alone, planar);
}

}  // namespace fastshard
