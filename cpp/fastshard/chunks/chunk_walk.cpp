#include "fastshard/chunks/chunk_walk.hpp"

#include <algorithm>

namespace fastshard::chunks {
namespace {

// How many from entry `i` on are evenly spaced, and lie less than `room` after it or at most `behind` before
// it; and their spacing.
std::pair<std::int64_t, std::int64_t> even_run(const Selection& wanted, std::int64_t i, std::int64_t room,
                                               std::int64_t behind) {
  if (wanted.indices == nullptr) return {std::min(room, wanted.count - i), 1};
  const std::int64_t* indices = wanted.indices + i;
  const std::int64_t spacing = i + 1 < wanted.count ? indices[1] - indices[0] : 1;
  if (spacing == 0) return {1, 1};
  std::int64_t count = 1;
  while (i + count < wanted.count && indices[count] - indices[0] == count * spacing &&
         count * spacing < room && count * spacing >= -behind)
    ++count;
  return {count, spacing};
}

}  // namespace

void ChunkWalk::start(const ChunkedArray& array, std::span<const Selection> box) {
  const Chunking& chunking = array.chunking();
  const ArrayInfo& info = array.info();
  overlaps_.clear();
  axes_.resize(info.shape.size());
  whole_chunks_ = true;
  steps_ = 1;
  std::int64_t piece_step = array.chunks_in_piece();
  std::int64_t chunk_step = 1;
  for (std::size_t axis = axes_.size(); axis-- > 0;) {
    const Selection& wanted = box[axis];
    const Runs* const runs = axis == 0 ? array.runs() : nullptr;
    const std::int64_t to = wanted.step * info.item_size;
    axes_[axis].first = axes_[axis].at = overlaps_.size();
    for (std::int64_t i = 0; i < wanted.count;) {
      const std::int64_t at = wanted.index(i);
      if (at < 0 || at >= info.shape[axis]) throw std::logic_error("A box lies outside its array.");
      const std::int64_t piece = runs != nullptr ? runs->find(at) : at / chunking.piece[axis];
      const std::int64_t in_piece =
          at - (runs != nullptr ? runs->starts[piece] : piece * chunking.piece[axis]);
      const std::int64_t in_chunk = in_piece % chunking.chunk[axis];
      const std::int64_t end = runs != nullptr ? runs->starts[piece + 1] : info.shape[axis];
      const std::int64_t room =
          std::min({chunking.chunk[axis] - in_chunk, chunking.piece[axis] - in_piece, end - at});
      const auto [count, spacing] = even_run(wanted, i, room, in_chunk);
      whole_chunks_ = whole_chunks_ && in_chunk == 0 && count == room;
      overlaps_.push_back({piece * piece_step + in_piece / chunking.chunk[axis] * chunk_step,
                           in_chunk * info.strides[axis],
                           (wanted.reversed ? wanted.count - 1 - i : i) * to,
                           {count, spacing * info.strides[axis], wanted.reversed ? -to : to}});
      i += count;
    }
    axes_[axis].end = overlaps_.size();
    steps_ *= static_cast<std::int64_t>(axes_[axis].end - axes_[axis].first);
    piece_step *= array.pieces()[axis];
    chunk_step *= array.chunks()[axis];
  }
}

bool ChunkWalk::narrow(Portion portion) {
  std::size_t skipped = portion.first(steps_);
  steps_ = portion.end(steps_) - portion.first(steps_);
  for (std::size_t i = axes_.size(); i-- > 0; skipped /= axes_[i].end - axes_[i].first)
    axes_[i].at += skipped % (axes_[i].end - axes_[i].first);
  return steps_ > 0;
}

bool ChunkWalk::next() {
  for (std::size_t i = axes_.size(); i-- > 0;) {
    if (++axes_[i].at < axes_[i].end) break;
    axes_[i].at = axes_[i].first;
  }
  return --steps_ > 0;
}

void ChunkWalk::get_axes(CopyAxis* axes) const {
  for (const Axis& axis : axes_) *axes++ = overlaps_[axis.at].copy;
}

std::int64_t ChunkWalk::count_chunks() const {
  std::int64_t total = 1;
  for (const Axis& axis : axes_) {
    std::int64_t count = 1;
    for (std::size_t i = axis.first + 1; i < axis.end; ++i) {
      count += static_cast<int>(overlaps_[i].chunk != overlaps_[i - 1].chunk);
    }
    total *= count;
  }
  return total;
}

}  // namespace fastshard::chunks
