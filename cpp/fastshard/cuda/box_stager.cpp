#include "fastshard/cuda/box_stager.hpp"

#include "fastshard/codec/decoders.hpp"
#include "fastshard/files/fault_guard.hpp"
#include "fastshard/store/box_copy.hpp"

namespace fastshard::cuda {
namespace {

// Short rows spend their time waiting for memory, which overlaps if it is asked early.
constexpr std::size_t copies_ahead = 8;
constexpr std::int64_t runs_ahead = 4;
constexpr std::int64_t prefetched_bytes = 512;

void prefetch_run(const std::byte* from, std::int64_t bytes) {
  for (std::int64_t at = 0; at < std::min(bytes, prefetched_bytes); at += 64) __builtin_prefetch(from + at);
}

}  // namespace

Source BoxStager::stage(Draft& draft, const Box& box, const BoxView& view, std::int64_t* strides) {
  const Region& region = *box.region;
  const int size = size_of(region.array->dtype);
  std::array<int, max_copied_axes> order;
  const std::span axes = std::span(order).first(region.axes.size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  std::ranges::sort(axes, {}, [&](int axis) { return std::pair(std::abs(view.strides[axis]), -axis); });
  Copy copy{view.data, nullptr, size, size, sides_.size(), 0, view.big_endian ? size : 1};
  for (const int axis : axes) {
    const std::vector<std::int64_t>& indices = region.axes[axis].indices;
    const Side side{box.count(axis), view.strides[axis],
                    indices.empty() || (view.packed >> axis & 1) != 0 ? nullptr : indices.data()};
    strides[axis] = side.stride == 0 ? 0 : copy.bytes;
    if (side.count == 1 || side.stride == 0) continue;
    if (copy.sides == 0 && side.indices == nullptr && side.stride == copy.run_bytes) {
      copy.run_bytes *= side.count;
    } else {
      sides_.push_back(side);
      ++copy.sides;
    }
    copy.bytes *= side.count;
  }
  const Spot first = draft.allocate(copy.bytes);
  copy.to = draft.parcel().at(first.at);
  copies_.push_back(copy);
  return {first, {nullptr, strides, region.indexed}};
}

std::byte* BoxStager::gather(const Side* side, std::size_t levels, std::int64_t run_bytes,
                             const std::byte* from, std::byte* to) {
  const auto [count, stride, indices] = side[levels - 1];
  const auto source = [&, indices = indices, stride = stride](std::int64_t entry) {
    return from + stride * (indices != nullptr ? indices[entry] : entry);
  };
  const auto copy_each = [&, count = count](auto bytes) {
    for (std::int64_t entry = 0; entry < count; ++entry, to += bytes) std::memcpy(to, source(entry), bytes);
    return to;
  };
  if (levels == 1 && run_bytes == 1) return copy_each(std::integral_constant<int, 1>());
  if (levels == 1 && run_bytes == 2) return copy_each(std::integral_constant<int, 2>());
  if (levels == 1 && run_bytes == 4) return copy_each(std::integral_constant<int, 4>());
  for (std::int64_t entry = 0; entry < count; ++entry) {
    if (levels > 1) {
      to = gather(side, levels - 1, run_bytes, source(entry), to);
      continue;
    }
    if (entry + runs_ahead < count) prefetch_run(source(entry + runs_ahead), run_bytes);
    std::memcpy(std::exchange(to, to + run_bytes), source(entry), run_bytes);
  }
  return to;
}

void BoxStager::run(Lease& lease) {
  if (copies_.empty()) return;
  const void* fault = run_guarded([&] {
    for (std::size_t at = 0; at < copies_.size(); ++at) {
      if (at + copies_ahead < copies_.size())
        prefetch_run(copies_[at + copies_ahead].from, copies_[at + copies_ahead].run_bytes);
      const Copy& copy = copies_[at];
      if (copy.sides == 0) std::memcpy(copy.to, copy.from, copy.bytes);
      if (copy.sides > 0) gather(&sides_[copy.first_side], copy.sides, copy.run_bytes, copy.from, copy.to);
      if (copy.swapped_size > 1) codec::swap_bytes(codec::Room(copy.to, copy.bytes), copy.swapped_size);
    }
  });
  clear();
  if (fault != nullptr) lease.report_fault(fault);
}

void BoxStager::clear() {
  sides_.clear();
  copies_.clear();
}

}  // namespace fastshard::cuda
