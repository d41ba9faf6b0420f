#include "fastshard/patches/scan_cache.hpp"

#include "fastshard/chunks/chunked_array.hpp"
#include "fastshard/files/picture_rows.hpp"
#include "fastshard/store/chunk_costs.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t usual_bytes = 64 << 20;

struct Layer {
  std::int64_t bytes;
  std::int64_t slabs;
};

// `first_cut` is an axis of the segment, or -1 if it lacks that one. A scene has `steps` rows.
Layer chunks_of(const Segment& segment, int first_cut, std::int64_t steps) {
  const chunks::Chunking& chunking = segment.chunks->chunking();
  const auto side = [&](int axis) {
    const int stored = stored_axis(segment, axis);
    return stored < 0 ? 1 : std::max<std::int64_t>(chunking.chunk[stored], 1);
  };
  // Where a chunk has several rows, the next scene needs all of this one's again.
  const int thin = side(0) == 1 ? first_cut : -1;
  const std::int64_t height = first_cut < 0 ? 1 : segment.shape[first_cut];
  Layer layer{chunking.bytes * ((steps + 2 * side(0) - 2) / side(0)),
              thin < 0 ? side(0) * height : std::min(side(thin), height)};
  for (int axis = 1; axis < std::ssize(segment.shape); ++axis) {
    if (axis != thin) layer.bytes *= (segment.shape[axis] + side(axis) - 1) / side(axis);
  }
  return layer;
}

Layer layer_of(const Scenes& scenes, const Array& array, const Segment& segment, int first_cut) {
  if (segment.memory) return {0, 1};
  if (array.pictures) return {array.pictures->typical_bytes(), first_cut < 0 ? 1 : segment.shape[first_cut]};
  if (segment.chunks) return chunks_of(segment, first_cut, std::max<std::int64_t>(scenes.window(), 1));
  const std::int64_t slabs = segment.shape[0] * (first_cut < 0 ? 1 : segment.shape[first_cut]);
  if (segment.deflated) return {segment.deflated->inflated_size, slabs};
  const FileInfo& file = scenes.files().shards().files()[segment.file];
  return {file.remote && (array.deflated || array.interleaved) ? file.stamp.size : 0, slabs};
}

}  // namespace

ScanCache::ScanCache(const Scenes& scenes, const Array& array) {
  const std::vector<int> cut = scenes.layouts().of(array).cut;
  const auto found = std::ranges::find(cut, 0);
  const int first_cut = found == cut.end() ? -1 : static_cast<int>(found - cut.begin()) + 1;
  for (const Segment& segment : array.segments) {
    const Layer own = layer_of(scenes, array, segment, first_cut);
    if (own.bytes > layer_bytes) std::tie(layer_bytes, layer_slabs) = std::pair(own.bytes, own.slabs);
  }
  // Two layers, and what a store sets aside for indexes and for chunks as they are fetched.
  bytes = std::min(std::max(usual_bytes, 3 * layer_bytes), scenes.files().options().inflated_bytes);
}

std::int64_t ScanCache::threads(std::int64_t slabs) const {
  if (layer_bytes == 0) return std::numeric_limits<std::int64_t>::max();
  const std::int64_t layers = std::max<std::int64_t>(bytes * 3 / 4 / layer_bytes, 1);
  return std::max(layers, (layers - 1) * (layer_slabs / std::max<std::int64_t>(slabs, 1)));
}

}  // namespace fastshard
