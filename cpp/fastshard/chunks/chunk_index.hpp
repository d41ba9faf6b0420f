#pragma once

#include "fastshard/chunks/chunked_array.hpp"

namespace fastshard::chunks {

struct Range {
  std::int64_t offset;
  Room target;
};

// Fills ascending ranges of the array's own file (part -1) or of one of its parts, and throws if that file
// has changed. It is all that this folder knows of storage.
using ReadPart = std::function<void(std::int64_t part, std::span<const Range> ranges)>;

// Where the chunks lie within a Zarr shard, or the blocks within a Blosc chunk.
struct ChunkIndex {
  struct Entry {
    std::int64_t offset;  // Within the piece; negative if absent.
    std::int64_t size;
  };

  ChunkIndex() = default;
  // Throws FormatError.
  ChunkIndex(const ChunkedArray& array, const Place& piece, const ReadPart& fetch);

  std::vector<Entry> entries;
  // Put before a Blosc block, and given the total size, this makes it a Blosc chunk of its own.
  std::vector<std::byte> header;
};

}  // namespace fastshard::chunks
