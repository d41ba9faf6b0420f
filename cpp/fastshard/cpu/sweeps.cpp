#include "fastshard/cpu/sweeps.hpp"

#include <numeric>

namespace fastshard {
namespace {

// A component that reads its partner, or changes sign, is only another index and another scale.
void turn_vectors(FieldLayout& field, int orientation) {
  Axis& channels = *field.find('C');
  if (channels.indices.empty()) {
    channels.indices.resize(channels.extent);
    std::iota(channels.indices.begin(), channels.indices.end(), 0);
  }
  field.scaling.resize(channels.extent, Scaling(field.scaling[0]));
  for (std::int64_t i = 0; i < channels.extent; ++i) {
    const std::int64_t channel = channels.indices[i];
    for (const VectorChannels& vector : field.vectors) {
      if (channel != vector.y && channel != vector.x) continue;
      const bool swapped = (orientation & transposed) != 0;
      const bool flipped = (orientation & (channel == vector.y ? flip_y : flip_x)) != 0;
      if (swapped) channels.indices[i] = vector.y + vector.x - channel;
      if (flipped == (swapped && vector.y_up)) continue;
      field.scaling[i] = field.scaling[i].negated();
    }
  }
}

// The field's elements in a view.
struct Walk {
  std::vector<StridedAxis> axes;
  std::int64_t offset = 0;
};

Walk walk_of(const FieldLayout& field, int orientation, const Region& region, const BoxView& view) {
  Walk walk;
  walk.axes.reserve(field.axes.size());
  std::array<StridedAxis*, roles> by_role{};
  for (const Axis& axis : field.axes) {
    const Region::Axis& side = region.axes[axis.stored];
    const auto entry_of = [&](std::int64_t index) -> std::int64_t {
      index -= side.span.start;
      if (side.indices.empty() || (view.packed >> axis.stored & 1) == 0) return index;
      return std::ranges::lower_bound(side.indices, index) - side.indices.begin();
    };
    StridedAxis& strided =
        walk.axes.emplace_back(StridedAxis{axis.name, axis.extent, view.strides[axis.stored], axis.indices});
    for (std::int64_t& index : strided.indices) index = entry_of(index);
    if (axis.indices.empty() && side.moving < 0) walk.offset += entry_of(axis.start) * strided.stride;
    if (axis.role >= 0) by_role[axis.role] = &strided;
  }
  if ((orientation & transposed) != 0) {
    std::swap(by_role[along_height]->stride, by_role[along_width]->stride);
    std::swap(by_role[along_height]->indices, by_role[along_width]->indices);
  }
  for (const auto& [role, flip] :
       {std::pair{along_height, flip_y}, {along_width, flip_x}, {along_depth, flip_z}}) {
    StridedAxis* axis = by_role[role];
    if ((orientation & flip) == 0 || axis == nullptr) continue;
    std::ranges::reverse(axis->indices);
    if (!axis->indices.empty()) continue;
    walk.offset += (axis->extent - 1) * axis->stride;
    axis->stride = -axis->stride;
  }
  return walk;
}

// Two sweeps, by way of a dense copy whose innermost axes are `inner`.
std::pair<Sweep, Sweep> by_way_of_planes(Walk walk, std::string_view inner, const FieldLayout& field,
                                         DType from, const Kernels& kernels) {
  std::vector<std::size_t> order(walk.axes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return inner.find(walk.axes[i].name) + 1; });
  std::vector<StridedAxis> planar(order.size());
  std::int64_t stride = size_of(from);
  for (std::size_t i = order.size(); i-- > 0;) {
    StridedAxis& axis = walk.axes[order[i]];
    planar[i] = axis;
    axis.indices.clear();
    axis.stride = stride;
    stride *= axis.extent;
  }
  return {Sweep(planar, walk.offset, from, from, {Scaling{}}, {}, kernels),
          Sweep(walk.axes, 0, from, field.output, field.scaling, field.rules, kernels)};
}

Sweep plan(FieldLayout& field, int orientation, const Region& region, const BoxView& view, DType from,
           const Kernels& kernels, std::optional<Sweep>& second) {
  if ((orientation & ~flip_z) != upright && !field.vectors.empty()) turn_vectors(field, orientation);
  const Walk walk = walk_of(field, orientation, region, view);
  Sweep single(walk.axes, walk.offset, from, field.output, field.scaling, field.rules, kernels);
  if (!single.scalar() || !field.is_picture()) return single;
  // What is scalar work at once, such as turning and interleaving, is often not in two steps.
  for (const std::string_view inner : {"HW", "WH", "CW", "WC", "HC"}) {
    std::pair<Sweep, Sweep> both = by_way_of_planes(walk, inner, field, from, kernels);
    if (both.first.scalar() || both.second.scalar()) continue;
    second = std::move(both.second);
    return std::move(both.first);
  }
  return single;
}

}  // namespace

Sweeps::Sweeps(FieldLayout field, int orientation, const Region& region, const BoxView& view, DType from,
               const Kernels& kernels)
    : first_(plan(field, orientation, region, view, from, kernels, second_)),
      scratch_bytes_(first_.scratch_bytes()) {
  if (!second_) return;
  planar_bytes_ = whole_lines(element_count(field.type().shape) * size_of(from));
  scratch_bytes_ = planar_bytes_ + std::max(scratch_bytes_, second_->scratch_bytes());
}

void Sweeps::run_both(const Sweep& second, const Transfer& transfer) const {
  if (transfer.portion.index > 0) return;
  std::byte* planar = transfer.scratch;
  first_.run({transfer.source, planar, planar + planar_bytes_, transfer.upcoming});
  second.run({planar, transfer.target, planar + planar_bytes_, {}, transfer.seam});
}

}  // namespace fastshard
