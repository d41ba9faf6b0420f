#include "fastshard/chunks/chunk_index.hpp"

#include <algorithm>

#include "fastshard/codec/blosc_header.hpp"
#include "fastshard/codec/decoders.hpp"

namespace fastshard::chunks {
namespace {

using codec::little_endian;

std::vector<std::byte> read(const Place& piece, const ReadPart& fetch, std::int64_t offset,
                            std::int64_t size) {
  if (offset < 0 || size < 0 || offset + size > piece.size) codec::damaged("index");
  std::vector<std::byte> bytes(size);
  const Range range{piece.offset + offset, bytes};
  if (size > 0) fetch(piece.part, {&range, 1});
  return bytes;
}

void read_shard_index(ChunkIndex& index, const ChunkedArray& array, const Place& piece,
                      const ReadPart& fetch) {
  const Chunking& chunking = array.chunking();
  const std::int64_t size = 16 * array.chunks_in_piece() + (chunking.index_checksum ? 4 : 0);
  const auto bytes =
      read(piece, fetch, chunking.index == Chunking::Index::at_end ? piece.size - size : 0, size);
  if (chunking.index_checksum) codec::verify_crc32c(bytes);
  for (std::int64_t i = 0; i < array.chunks_in_piece(); ++i) {
    const auto entry = little_endian<ChunkIndex::Entry>(&bytes[16 * i]);
    const bool absent = entry.offset == -1 && entry.size == -1;
    if (!absent && (entry.offset < 0 || entry.size <= 0 || entry.offset > piece.size - entry.size)) {
      codec::damaged("index");
    }
    index.entries.push_back(entry);
  }
}

void put(std::vector<std::byte>& bytes, std::size_t at, std::int64_t value) {
  const auto narrow = static_cast<std::int32_t>(value);
  bytes.resize(std::max(bytes.size(), at + sizeof narrow));
  std::memcpy(&bytes[at], &narrow, sizeof narrow);
}

void read_block_index(ChunkIndex& index, const ChunkedArray& array, Place piece, const ReadPart& fetch) {
  constexpr std::int64_t max_extra_bytes = 1 << 20;  // A dictionary, or a repeated value.
  const std::int64_t count = array.chunks_in_piece();
  const std::int64_t block = array.chunking().bytes;
  const auto start = read(piece, fetch, 0, std::min(piece.size, codec::BloscHeader::max_length + 4 * count));
  const codec::BloscHeader header(start);
  if (header.size != count * block || header.stored_size > piece.size) codec::damaged("Blosc");
  piece.size = header.stored_size;
  index.header.assign(start.begin(), start.begin() + header.length);
  put(index.header, 4, block);
  put(index.header, 8, block);
  std::int64_t extra_start = header.length;
  std::int64_t extra_end = header.constant ? piece.size : extra_start;
  if (header.constant) {
    index.entries.assign(count, {0, 0});
  } else if (header.copied) {
    if (piece.size != header.length + header.size) codec::damaged("Blosc");
    for (std::int64_t i = 0; i < count; ++i) index.entries.push_back({header.length + i * block, block});
  } else {
    if (header.has_delta && count > 1) throw FormatError("it has Blosc's delta filter, which is not read");
    extra_start += 4 * count;
    if (header.block_size != block || extra_start > piece.size) codec::damaged("Blosc");
    for (std::int64_t i = 0; i < count; ++i) {
      index.entries.push_back({little_endian<std::int32_t>(&start[header.length + 4 * i]), 0});
    }
    std::vector<std::int64_t> bounds{piece.size};  // Blocks lie in the order in which threads finished them.
    for (const ChunkIndex::Entry& entry : index.entries) bounds.push_back(entry.offset);
    std::ranges::sort(bounds);
    for (ChunkIndex::Entry& entry : index.entries) {
      if (entry.offset < extra_start || entry.offset >= piece.size) codec::damaged("Blosc");
      entry.size = *std::ranges::upper_bound(bounds, entry.offset) - entry.offset;
    }
    extra_end = header.has_dictionary ? bounds[0] : extra_start;
    put(index.header, header.length, header.length + 4 + extra_end - extra_start);
  }
  if (extra_end - extra_start > max_extra_bytes) codec::damaged("Blosc");
  const auto extra = read(piece, fetch, extra_start, extra_end - extra_start);
  index.header.insert(index.header.end(), extra.begin(), extra.end());
}

}  // namespace

ChunkIndex::ChunkIndex(const ChunkedArray& array, const Place& piece, const ReadPart& fetch) {
  if (array.chunking().index == Chunking::Index::blosc_blocks) {
    read_block_index(*this, array, piece, fetch);
  } else {
    read_shard_index(*this, array, piece, fetch);
  }
}

}  // namespace fastshard::chunks
