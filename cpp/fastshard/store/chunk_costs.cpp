#include "fastshard/store/chunk_costs.hpp"

#include <cmath>

#include "fastshard/chunks/chunk_fetcher.hpp"
#include "fastshard/chunks/sparse_rows.hpp"
#include "fastshard/files/picture_rows.hpp"

namespace fastshard {
namespace {

constexpr double read_window_bytes = 128 << 20;
constexpr double runs_per_block = 64;

std::int64_t whole(double bytes) { return static_cast<std::int64_t>(std::min(std::ceil(bytes), 0x1p59)); }

// Counts of chunks. A layer is all that the samples of one row may touch.
struct Cover {
  double sample = 1;
  double layer = 1;
  double layers = 1;         // In the file.
  double sample_layers = 1;  // That one sample touches.
  double rows = 1;           // In a layer.
};

// Along one axis.
std::int64_t chunks_picked(const chunks::Pick& pick, std::int64_t each) {
  if (!pick.listed)
    return std::min(pick.count, std::abs(pick.at(pick.count - 1) / each - pick.start / each) + 1);
  std::int64_t count = 1;
  for (std::int64_t i = 1; i < pick.count; ++i) count += pick.at(i) / each != pick.at(i - 1) / each ? 1 : 0;
  return count;
}

Cover cover_of(const Region& region, const Segment& segment) {
  const chunks::ChunkedArray& array = *segment.chunks;
  Cover cover;
  for (int axis = 0; axis < std::ssize(region.axes); ++axis) {
    const int stored = stored_axis(segment, axis);
    if (stored < 0) continue;
    const Region::Axis& side = region.axes[axis];
    std::int64_t each = std::min(array.chunking().chunk[stored], segment.shape[axis]);
    auto all = static_cast<double>(array.pieces()[stored] * array.chunks()[stored]);
    bool anywhere = axis == 0 || side.moving >= 0 || array.chunking().piece[stored] % each != 0;
    if (const auto& picks = array.description().picks; !picks.empty()) {
      const chunks::Pick& pick = picks[stored];
      const std::int64_t found = chunks_picked(pick, array.chunking().chunk[stored]);
      all = std::min(all, static_cast<double>(found));
      if (!pick.is_run()) each = pick.count / found;
      anywhere = anywhere || !pick.is_run() || pick.start % array.chunking().chunk[stored] != 0;
    }
    const std::int64_t spanned = (side.span.end() - 1) / each - side.span.start / each + 1;
    const double touched =
        std::min({all, static_cast<double>(side.count()),
                  anywhere ? 1 + static_cast<double>(side.span.extent - 1) / static_cast<double>(each)
                           : static_cast<double>(spanned)});
    cover.sample *= touched;
    if (axis > 0) {
      cover.layer *= anywhere ? all : touched;
    } else {
      cover.layers = all;
      cover.sample_layers = static_cast<double>(spanned);
      cover.rows =
          array.runs() != nullptr ? static_cast<double>(segment.shape[0]) / all : static_cast<double>(each);
    }
  }
  return cover;
}

// Of the values or the columns of a sparse matrix, with rows of the mean length.
Cover cover_of_entries(const Region& region, const Segment& segment, const chunks::ChunkedArray& member) {
  const auto all = static_cast<double>(member.pieces()[0] * member.chunks()[0]);
  const double rows = static_cast<double>(segment.shape[0]) / std::max(all, 1.0);
  const double sample = 1 + static_cast<double>(region.axes[0].span.extent) / rows;
  return {.sample = std::min(sample, all), .layers = all, .sample_layers = sample, .rows = rows};
}

// The layers that are in use at one time. Under a full shuffle that is all of them.
double layers_in_use(const Cover& cover, const AccessPattern& pattern, bool aligned) {
  if (pattern.shuffled && pattern.block_size == 0) return INFINITY;
  const auto samples = static_cast<double>(
      pattern.shuffled ? pattern.block_size
                       : 2 * std::max<std::int64_t>(pattern.batch_size, pattern.threads / 2));
  const double layers = samples * pattern.rows_per_sample / cover.rows;
  const double fewest_runs = pattern.rows_per_sample < 1 && cover.rows == 1 ? 8 : 1;
  const double runs = pattern.shuffled ? std::clamp(layers, fewest_runs, runs_per_block) : 1;
  // After the first file, or a chunk of another size, runs no longer start where chunks do.
  const double margin = cover.sample_layers - (aligned || cover.rows == 1 ? 1 : 0);
  return std::max(layers, runs) + runs * margin + 1;
}

}  // namespace

ChunkCosts estimate_chunk_costs(const Region& region, const AccessPattern& pattern) {
  ChunkCosts costs;
  double all = 0;
  double shared = 0;
  double indexes = 0;
  // Returns the bytes that are in use at one time.
  const auto add = [&](const chunks::ChunkedArray& array, const Cover& cover, double chunks_in_use) {
    const std::int64_t bytes = array.chunking().bytes;
    const auto each = static_cast<double>(bytes + chunks::slot_bytes);
    all += cover.layers * cover.layer * each;
    // Its stored bytes, and each filter's result.
    costs.largest = std::max(
        costs.largest, (1 + std::min<std::int64_t>(std::ssize(array.chunking().filters), 3)) * bytes + 1);
    costs.sample = std::max(costs.sample, whole(cover.sample * each));
    if (array.chunking().index != chunks::Chunking::Index::none) {
      const std::int64_t index = 16 * array.chunks_in_piece() + chunks::slot_bytes;
      costs.largest_index = std::max(costs.largest_index, index);
      indexes += static_cast<double>(array.written_chunks()) / static_cast<double>(array.chunks_in_piece()) *
                 static_cast<double>(index);
    }
    return chunks_in_use * each;
  };
  for (const Segment& segment : region.array->segments) {
    const chunks::ChunkedArray& array = *segment.chunks;
    if (element_count(segment.shape) == 0) continue;
    if (array.sparse() != nullptr) {
      double both = 0;
      for (const chunks::Member& member : array.sparse()->members()) {
        const Cover cover = cover_of_entries(region, segment, *member.array);
        both += add(*member.array, cover, layers_in_use(cover, pattern, false));
      }
      shared = std::max(shared, both);
      continue;
    }
    const Cover cover = cover_of(region, segment);
    const bool overlap = pattern.rows_per_sample < 1 || cover.rows > 1 || region.axes[0].span.extent > 1;
    const bool aligned =
        region.array->segments.size() == 1 && array.runs() == nullptr && array.description().picks.empty();
    const double in_use =
        add(array, cover,
            array.has_own_chunks() ? layers_in_use(cover, pattern, aligned) * cover.layer : 2 * cover.sample);
    if (overlap) shared = std::max(shared, in_use);
  }
  const auto group = static_cast<double>(std::max(pattern.batch_size, pattern.block_size));
  const double ahead = 2 * group * static_cast<double>(costs.sample);
  costs.all = whole(all);
  costs.shared = whole(std::min(shared, all));
  costs.indexes = whole(indexes);
  costs.ahead =
      whole(std::min(all, std::max(read_window_bytes, shared > 0 ? std::min(ahead, 2 * shared) : ahead)));
  return costs;
}

std::int64_t rows_in_chunk(const Array& array) {
  if (const Array* column = array.pictures ? array.pictures->set().column() : nullptr)
    return std::max<std::int64_t>(array.pictures->set().rows_before(rows_in_chunk(*column)), 1);
  if (!array.chunked) return 1;
  const Segment& first = array.segments[0];
  if (first.sample_axis < 0 || !first.chunks->has_own_chunks()) return 1;
  if (const chunks::Runs* runs = first.chunks->runs()) return runs->rows(0);
  const int axis = stored_axis(first, 0);
  const std::int64_t each = first.chunks->chunking().chunk[axis];
  if (const auto& picks = first.chunks->description().picks; !picks.empty() && !picks[axis].is_run())
    return picks[axis].count / chunks_picked(picks[axis], each);
  return std::min(each, first.shape[0]);
}

}  // namespace fastshard
