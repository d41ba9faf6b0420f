#include "fastshard/store/picture_column.hpp"

namespace fastshard {
namespace {

Region of_up_to(const Array& column, std::int64_t bytes) {
  Region region(column, {{{0, bytes}, {}, 0}});
  region.varies = true;
  return region;
}

}  // namespace

PictureColumn::PictureColumn(const Files& files, const PictureSet& set, StoreContext& context)
    : set_(set),
      region_(of_up_to(*set.column(), PictureSet::max_bytes)),
      store_(open_store(files, *set.column(), context)) {}

// One without bytes has no header, and fails before it is read.
Box PictureColumn::box_of(std::int64_t row) const {
  const Array& column = *set_.column();
  const std::int64_t start = std::min(set_.start_in_column(row), set_.bytes() - 1);
  const std::int64_t file = column.rows.find(start);
  const Interval bytes{0, std::max<std::int64_t>(set_.size(row), 1)};
  return {&region_, &column.segments[file], start - column.rows.start(file), {bytes}};
}

void PictureColumn::plan(std::span<const std::int64_t> rows, Fetch& fetch) const {
  if (!set_.column()->chunked) return;
  std::vector<Need> needs;
  needs.reserve(rows.size());
  for (const std::int64_t row : rows) needs.push_back({box_of(row), nullptr});
  store_->plan(needs, fetch);
}

ChunkCosts PictureColumn::costs(std::int64_t rows, AccessPattern pattern) const {
  const std::int64_t each = set_.bytes() / set_.count() + 1;
  pattern.rows_per_sample *= static_cast<double>(each);
  return store_->costs(of_up_to(*set_.column(), rows * each), pattern).chunks;
}

}  // namespace fastshard
