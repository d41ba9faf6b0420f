#include "fastshard/store/spanning_store.hpp"

#include "fastshard/files/fault_guard.hpp"
#include "fastshard/store/box_copy.hpp"
#include "fastshard/store/fetch.hpp"

namespace fastshard {
namespace {

bool spans_files(const Box& box) { return box.span(0).end() > box.segment->shape[0]; }

// The runs of adjacent rows in one file, in order.
std::vector<Box> runs_of(const Box& box) {
  const Array& array = *box.region->array;
  const std::vector<std::int64_t>& indices = box.region->axes[0].indices;
  const std::int64_t first = array.rows.start(box.segment_index()) + box.span(0).start;
  const std::int64_t count = box.count(0);
  std::vector<Box> runs;
  for (std::int64_t entry = 0, length = 0; entry < count; entry += length) {
    const std::int64_t row = first + (indices.empty() ? entry : indices[entry]);
    const std::int64_t segment = array.rows.find(row);
    length = std::min(count - entry, array.rows.start(segment + 1) - row);
    while (!indices.empty() && indices[entry + length - 1] - indices[entry] != length - 1) --length;
    Box& run = runs.emplace_back(
        Box{box.region->runs.get(), &array.segments[segment], row - array.rows.start(segment), box.moved});
    run.moved[run.region->axes[0].moving] = {0, length};
  }
  return runs;
}

class SpanningStore : public Store {
 public:
  explicit SpanningStore(std::unique_ptr<const Store> inner) : inner_(std::move(inner)) {}

  BoxView view(const Box& box, Loan& loan) const override {
    if (!spans_files(box)) return inner_->view(box, loan);
    auto* const strides = loan.allocate<std::int64_t>(std::ssize(box.region->axes));
    fill_dense_strides(box, strides);
    std::byte* const copy = loan.allocate(box.bytes());
    std::byte* target = copy;
    const BoxView* ready = loan.runs;
    for (const Box& run : runs_of(box)) {
      BoxView own = ready != nullptr ? *ready++ : BoxView{};
      if (own.data == nullptr) own = inner_->view(run, loan);
      const BoxCopy rows(run, own);
      if (const void* fault = run_guarded([&] { rows.run(own.data, {0, rows.elements()}, target); }))
        loan.lease().report_fault(fault);
      target += run.bytes();
    }
    return {copy, strides, box.region->indexed};
  }

  bool locate(const Region& region, std::span<const std::int64_t> rows, const std::byte** data,
              Lease& lease) const override {
    return inner_->locate(region, rows, data, lease);
  }

  StoreCosts costs(const Region& region, const AccessPattern& pattern) const override {
    StoreCosts found = inner_->costs(region, pattern);
    found.copies = true;
    return found;
  }

  std::int64_t read_bytes(const Box& box) const override {
    std::int64_t bytes = 0;
    for (const Box& run : runs_of(box)) bytes += inner_->read_bytes(run);
    return bytes;
  }

  bool reads_ahead(bool cold) const override { return inner_->reads_ahead(cold); }

  void plan(std::span<Need> needs, Fetch& fetch) const override {
    const auto spanning =
        std::ranges::partition(needs, [](const Need& need) { return !spans_files(need.box); });
    std::vector<Need> of_runs;
    for (const Need& need : spanning) {
      const std::vector<Box> runs = runs_of(need.box);
      BoxView* views = fetch.keep_views(runs.size());
      need.view->runs = views;
      for (const Box& run : runs) of_runs.push_back({run, views++});
    }
    inner_->plan(needs.first(needs.size() - spanning.size()), fetch);
    inner_->plan(of_runs, fetch);
  }

  bool looks_cached(const Box& box, std::uint64_t random) const override {
    const std::vector<Box> runs = runs_of(box);
    return inner_->looks_cached(runs[random % runs.size()], random / runs.size());
  }

 private:
  std::unique_ptr<const Store> inner_;
};

}  // namespace

void allow_spanning(Region& region) {
  std::vector<Region::Axis> axes = region.axes;
  const int moving = axes[0].moving >= 0 ? axes[0].moving : static_cast<int>(region.moving_axes.size());
  if (moving == max_moving_axes) {
    refuse("A sample that runs across files may be cut, cropped and resampled along ", max_moving_axes - 1,
           " axes at most.");
  }
  axes[0] = {{0, axes[0].count()}, {}, moving};
  auto runs = std::make_shared<Region>(*region.array, std::move(axes));
  runs->varies = region.moves = true;
  region.runs = std::move(runs);
}

void find_first_segment(Box& box) {
  const Array& array = *box.region->array;
  if (box.span(0).start < box.segment->shape[0] || box.count(0) == 0) return;
  const std::int64_t base = array.rows.start(box.segment_index());
  const std::int64_t segment = array.rows.find(base + box.span(0).start);
  box.segment = &array.segments[segment];
  box.row += base - array.rows.start(segment);
}

std::unique_ptr<const Store> open_spanning_store(std::unique_ptr<const Store> inner) {
  return std::make_unique<SpanningStore>(std::move(inner));
}

}  // namespace fastshard
