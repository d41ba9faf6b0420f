#pragma once

#include "fastshard/chunks/chunk_fetcher.hpp"
#include "fastshard/chunks/chunk_walk.hpp"
#include "fastshard/chunks/shared_copy.hpp"

namespace fastshard::chunks {

inline constexpr std::int64_t large_chunk_bytes = 4 << 20;

// Decodes one array's chunks, and copies boxes out of them.
class ChunkReader {
 public:
  struct InPlace {
    std::shared_ptr<const void> owner;
    const std::byte* data = nullptr;  // The box's first element. The array's strides lead to the others.
  };

  // A chunk from an earlier `pass` is used only once its file is seen to be unchanged. Chunks that a box
  // uses up are not kept for other boxes, unless `keep`. `reads_are_cheap` says that the files are on
  // this node, and so likely in its page cache.
  ChunkReader(const ChunkFetcher& source, std::int64_t pass, bool keep, bool reads_are_cheap = false)
      : source_(source), pass_(pass), keep_(keep), reads_are_cheap_(reads_are_cheap) {}

  // Writes the box's values, unpacked and in this machine's byte order. Its steps must leave no gaps.
  // With `shared`, several threads make the same call and divide the chunks among them.
  void read(std::span<const Selection> box, std::byte* out, SharedCopy* shared = nullptr) const;
  // Has no data unless the values lie ready in one shared chunk.
  InPlace find(std::span<const Selection> box) const;

 private:
  void gather(std::span<const Selection> box, Portion portion, std::byte* out) const;
  void gather_stored(std::span<const Selection> box, Portion portion, std::byte* out) const;
  void gather_entries(const Selection& entries, std::byte* out) const;
  bool read_directly(const Selection& entries, std::byte* out) const;
  void gather_shared(ChunkWalk& walk, std::byte* out) const;
  bool fill(CacheSlot<ChunkBytes>& slot, std::int64_t chunk, bool wait = true) const;
  ChunkBytes decode(std::int64_t chunk, Room room) const;

  ChunkFetcher source_;
  const ChunkedArray& array_ = source_.array;
  SharedChunks& shared_ = source_.shared;
  std::int64_t pass_;
  bool keep_;
  bool reads_are_cheap_;
};

}  // namespace fastshard::chunks
