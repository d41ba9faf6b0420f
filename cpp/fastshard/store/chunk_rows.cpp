#include "fastshard/store/chunk_rows.hpp"

namespace fastshard {
namespace {

thread_local HeldChunks* innermost = nullptr;

bool has_plain_rows(const Segment& segment) {
  const chunks::ChunkedArray& array = *segment.chunks;
  const chunks::Description& stored = array.description();
  if (stored.packing || stored.memory || array.sparse() != nullptr || !array.has_own_chunks()) return false;
  if (segment.sample_axis != 0 || stored.turn.reversed != 0 || !std::ranges::is_sorted(stored.turn.order))
    return false;
  if (array.chunking().piece[0] % array.chunking().chunk[0] != 0) return false;
  const auto is_plain = [](const chunks::Pick& pick) { return pick.is_run() && !pick.dropped; };
  if (!std::ranges::all_of(stored.picks, is_plain)) return false;
  Shape shape = stored.info.shape;
  if (!stored.picks.empty()) shape[0] = stored.picks[0].count;
  return shape == segment.shape && stored.info.strides == segment.strides &&
         std::equal(shape.begin() + 1, shape.end(), array.chunking().chunk.begin() + 1) &&
         std::equal(shape.begin() + 1, shape.end(), array.chunking().piece.begin() + 1);
}

}  // namespace

void ChunkRows::enter(const Segment& segment) {
  segment_ = &segment;
  fits_ = !region_.moves && !region_.varies && has_plain_rows(segment);
  if (!fits_) return;
  const std::vector<chunks::Pick>& picks = segment.chunks->description().picks;
  first_row_ = picks.empty() ? 0 : picks[0].start;
  runs_ = segment.chunks->runs();
  chunk_rows_ = runs_ != nullptr ? runs_->rows(0) : segment.chunks->chunking().chunk[0];
  chunks_per_row_ = 1 / static_cast<double>(chunk_rows_);
  offset_ = segment.chunks->info().offset;
  for (const int axis : region_.shifted_axes)
    offset_ += axis > 0 ? region_.axes[axis].span.start * segment.strides[axis] : 0;
}

HeldChunks::HeldChunks() : outer_(std::exchange(innermost, this)) {}

HeldChunks::~HeldChunks() { innermost = outer_; }

HeldChunks* HeldChunks::current() { return innermost; }

void HeldChunks::clear() {
  if (held_.empty()) return;
  std::ranges::fill(known_, Known{});
  held_.clear();
}

const std::byte* HeldChunks::hold(chunks::SharedChunks& shared, const chunks::ChunkedArray& array,
                                  std::int64_t chunk, std::int64_t pass) {
  if (!shared.decoded.has({array.id(), chunk})) return nullptr;
  LruCache<chunks::ChunkBytes>::Held slot;
  shared.decoded.find(array.id(), {&chunk, 1}, array.chunking().bytes + chunks::slot_bytes, &slot);
  if (!slot->ready || slot->pass < pass || slot->value.constant != nullptr) return nullptr;
  return held_.emplace_back(std::move(slot))->value.bytes.data();
}

}  // namespace fastshard
