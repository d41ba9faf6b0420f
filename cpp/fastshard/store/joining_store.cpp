#include "fastshard/store/joining_store.hpp"

#include <cstring>

#include "fastshard/files/fault_guard.hpp"

namespace fastshard {
namespace {

bool are_adjacent(const Segment& segment, Interval rows) {
  return rows.extent == 1 || !segment.runs || segment.runs->rows_left(rows.start) >= rows.extent;
}

// Whole rows, so that the segment's strides still hold. Those that the box leaves out stay unwritten.
void copy_rows(const Box& box, const std::byte* base, std::byte* target) {
  const Segment& segment = *box.segment;
  const std::vector<std::int64_t>& indices = box.region->axes[0].indices;
  const std::int64_t start = box.span(0).start;
  for (std::int64_t entry = 0, count = 0; entry < box.count(0); entry += count) {
    const std::int64_t step = indices.empty() ? entry : indices[entry];
    count = indices.empty() ? std::min(box.count(0) - entry, segment.runs->rows_left(start + step)) : 1;
    std::memcpy(target + step * segment.strides[0], base + segment.offset_of(start + step),
                count * segment.strides[0]);
  }
}

class JoiningStore : public Store {
 public:
  explicit JoiningStore(std::unique_ptr<const Store> inner) : inner_(std::move(inner)) {}

  BoxView view(const Box& box, Loan& loan) const override {
    BoxView view = inner_->view(box, loan);
    const Interval rows = box.span(0);
    if (are_adjacent(*box.segment, rows)) return view;
    const std::byte* const base = view.data - box.offset();
    std::byte* const copy = loan.allocate(rows.extent * box.segment->strides[0]);
    if (const void* fault = run_guarded([&] { copy_rows(box, base, copy); }))
      loan.lease().report_fault(fault);
    view.data = copy + box.offset() - box.segment->offset_of(rows.start);
    return view;
  }

  // Whole sequences lie in one run each, unless their region has `runs`.
  bool locate(const Region& region, std::span<const std::int64_t> rows, const std::byte** data,
              Lease& lease) const override {
    const Region::Axis& steps = region.axes[0];
    const auto is_split = [&](std::int64_t row) {
      const std::int64_t index = region.array->rows.find(row);
      return !are_adjacent(region.array->segments[index],
                           {row - region.array->rows.start(index) + steps.span.start, steps.span.extent});
    };
    if (steps.moving >= 0 ? region.runs != nullptr
                          : steps.span.extent > 1 && std::ranges::any_of(rows, is_split))
      return false;
    return inner_->locate(region, rows, data, lease);
  }

  StoreCosts costs(const Region& region, const AccessPattern& pattern) const override {
    StoreCosts found = inner_->costs(region, pattern);
    found.copies = found.copies || (region.axes[0].span.extent > 1 && !region.varies);
    return found;
  }

  bool serves_in_place() const override { return true; }
  bool reads_ahead(bool cold) const override { return inner_->reads_ahead(cold); }
  void plan(std::span<Need> needs, Fetch& fetch) const override { inner_->plan(needs, fetch); }
  bool looks_cached(const Box& box, std::uint64_t random) const override {
    return inner_->looks_cached(box, are_adjacent(*box.segment, box.span(0)) ? random : 0);
  }

 private:
  std::unique_ptr<const Store> inner_;
};

}  // namespace

std::unique_ptr<const Store> joining_runs(const Array& array, std::unique_ptr<const Store> inner) {
  if (std::ranges::none_of(array.segments, [](const Segment& segment) { return segment.runs != nullptr; }))
    return inner;
  return std::make_unique<JoiningStore>(std::move(inner));
}

}  // namespace fastshard
