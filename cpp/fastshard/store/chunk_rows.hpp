// The quick way to small rows, such as a table's: many lie in one chunk, which is looked up once for all.
#pragma once

#include "fastshard/chunks/chunk_fetcher.hpp"
#include "fastshard/store/box.hpp"

namespace fastshard {

// Places a region's boxes in chunks that have whole rows, just as the store delivers them.
class ChunkRows {
 public:
  struct Place {
    std::int64_t chunk;
    std::int64_t offset;  // Of the box's first element, once that chunk is decoded.
  };

  explicit ChunkRows(const Region& region) : region_(region) {}

  // Absent unless the box at a segment's row lies like that, and within one chunk.
  std::optional<Place> place(const Segment& segment, std::int64_t row) {
    if (&segment != segment_) enter(segment);
    const Interval& steps = region_.axes[0].span;
    row += steps.start;
    if (!fits_ || row < 0 || row + steps.extent > segment.shape[0]) return std::nullopt;
    row += first_row_;
    const auto [chunk, rows] = chunk_of(row);
    if (row + steps.extent > rows.end()) return std::nullopt;
    return Place{chunk, offset_ + (row - rows.start) * segment.strides[0]};
  }

 private:
  void enter(const Segment& segment);
  // With its rows. A guess that is right for chunks of one size spares divisions and searches.
  std::pair<std::int64_t, Interval> chunk_of(std::int64_t row) const {
    const auto guess = static_cast<std::int64_t>((static_cast<double>(row) + 0.5) * chunks_per_row_);
    if (runs_ == nullptr) {
      const Interval rows{guess * chunk_rows_, chunk_rows_};
      const std::int64_t chunk = rows.start <= row && row < rows.end() ? guess : row / chunk_rows_;
      return {chunk, {chunk * chunk_rows_, chunk_rows_}};
    }
    const bool is_right =
        guess < runs_->count() && runs_->starts[guess] <= row && row < runs_->starts[guess + 1];
    const std::int64_t run = is_right ? guess : runs_->find(row);
    return {run, {runs_->starts[run], runs_->rows(run)}};
  }

  const Region& region_;
  const Segment* segment_ = nullptr;  // This and the rest are those of the latest box.
  bool fits_ = false;
  std::int64_t offset_ = 0;
  std::int64_t first_row_ = 0;  // That a selection keeps.
  const chunks::Runs* runs_ = nullptr;
  std::int64_t chunk_rows_ = 1;
  double chunks_per_row_ = 1;
};

// While one lasts, chunked stores can `locate` on its thread, and it keeps the chunks that they point into.
class HeldChunks {
 public:
  HeldChunks();
  HeldChunks(const HeldChunks&) = delete;
  HeldChunks& operator=(const HeldChunks&) = delete;
  ~HeldChunks();

  static HeldChunks* current();

  // Null unless it is decoded already, and its file has been checked in this pass. So nothing waits, and
  // nothing is held beyond what the cache has room for.
  const std::byte* find(chunks::SharedChunks& shared, const chunks::ChunkedArray& array, std::int64_t chunk,
                        std::int64_t pass) {
    if (known_.empty()) known_.resize(places);
    Known& known = known_[(array.id() * 0x9E3779B1 + chunk) % places];
    if (known.array != &array || known.chunk != chunk) {
      const std::byte* data = hold(shared, array, chunk, pass);
      if (data == nullptr) return nullptr;
      known = {&array, chunk, data};
    }
    return known.data;
  }
  // What was located is no longer needed. It lets go of the chunks if they are many.
  void end_round() {
    if (held_.size() > places) clear();
  }
  void clear();

 private:
  static constexpr std::size_t places = 512;
  struct Known {
    const chunks::ChunkedArray* array = nullptr;
    std::int64_t chunk = 0;
    const std::byte* data = nullptr;
  };

  const std::byte* hold(chunks::SharedChunks& shared, const chunks::ChunkedArray& array, std::int64_t chunk,
                        std::int64_t pass);

  HeldChunks* outer_;
  std::vector<Known> known_;
  std::vector<LruCache<chunks::ChunkBytes>::Held> held_;
};

}  // namespace fastshard
