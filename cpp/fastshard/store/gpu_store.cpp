#include "fastshard/store/gpu_store.hpp"

#include "fastshard/base/cuda_driver.hpp"
#include "fastshard/store/box_copy.hpp"

namespace fastshard {
namespace {

// A copy takes about as long to begin as to move this much.
constexpr std::int64_t free_gap_bytes = 64 << 10;

// Fetches a box in runs. The axes before `inner` are gone through one by one, and each run spans the others.
struct GpuRuns {
  void fetch(std::size_t level, const std::byte* from, std::byte* to) const {
    if (level == inner)
      return session.check(session->fetch(to, std::bit_cast<std::uint64_t>(from), bytes),
                           "give a tensor's values");
    const int axis = order[level];
    for (std::int64_t entry = 0; entry < box.count(axis); ++entry)
      fetch(level + 1, from + stored.offset(*box.region, axis, entry), to + entry * strides[axis]);
  }

  const cuda::Session& session;
  const Box& box;
  const BoxView& stored;
  std::vector<int> order;  // By falling stride.
  Shape strides;           // Of what is fetched.
  std::size_t inner;
  std::int64_t bytes;
};

}  // namespace

BoxView GpuStore::view(const Box& box, Loan& loan) const {
  const BoxView stored = BoxView::in_place(box.segment->memory.get(), box);
  loan.bytes_read += box.bytes();
  if (box.segment->gpu < 0) return stored;
  const cuda::Session session(box.segment->gpu);
  const std::size_t rank = box.region->axes.size();
  GpuRuns runs{session,
               box,
               stored,
               std::vector<int>(rank),
               box.segment->strides,
               rank,
               size_of(box.region->array->dtype)};
  std::iota(runs.order.begin(), runs.order.end(), 0);
  std::ranges::stable_sort(runs.order, std::greater(), [&](int axis) { return stored.strides[axis]; });
  for (std::int64_t needed = runs.bytes; runs.inner > 0; --runs.inner) {
    const int axis = runs.order[runs.inner - 1];
    const std::int64_t spanned = runs.bytes + stored.offset(*box.region, axis, box.count(axis) - 1);
    needed *= box.count(axis);
    if (spanned > 2 * needed + free_gap_bytes) break;
    runs.bytes = spanned;
  }
  BoxView fetched{.strides = runs.strides.data(), .c_order = false};
  std::int64_t bytes = runs.bytes;
  for (std::size_t level = runs.inner; level-- > 0;) {
    const int axis = runs.order[level];
    runs.strides[axis] = std::exchange(bytes, bytes * box.count(axis));
    fetched.packed |= std::uint64_t{1} << axis;
  }
  const auto room = std::make_unique_for_overwrite<std::byte[]>(bytes);
  runs.fetch(0, stored.data, room.get());

  std::byte* const copy = loan.allocate(box.bytes());
  auto* const strides = loan.allocate<std::int64_t>(std::ssize(box.region->axes));
  const BoxCopy dense(box, fetched);
  dense.run(room.get(), {0, dense.elements()}, copy);
  fill_dense_strides(box, strides);
  return {copy, strides, box.region->indexed};
}

}  // namespace fastshard
