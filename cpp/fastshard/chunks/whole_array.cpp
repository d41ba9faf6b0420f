#include "fastshard/chunks/whole_array.hpp"

#include "fastshard/chunks/chunk_reader.hpp"

namespace fastshard::chunks {

std::vector<std::byte> read_whole(const ChunkedArray& array, const ReadPart& read) {
  const Shape& shape = array.info().shape;
  const Shape steps = dense_strides(shape, 1);
  std::vector<Selection> box;
  box.reserve(shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    box.push_back({0, shape[axis], nullptr, steps[axis]});
  SharedChunks shared;
  shared.decoders.set_places(1);
  shared.indexes.set_capacity(64 << 20);
  std::vector<std::byte> values(count_of(box) * size_of(array.dtype()));
  ChunkReader({array, shared, read}, 0, false).read(box, values.data());
  return values;
}

std::vector<std::vector<std::byte>> read_chunks(const ChunkedArray& array, const ReadPart& read) {
  const Chunking& chunking = array.chunking();
  SharedChunks shared;
  shared.indexes.set_capacity(64 << 20);
  const ChunkBytes room = ChunkBytes::of_size(codec::room_for(chunking.filters, chunking.bytes), {});
  std::vector<std::vector<std::byte>> found(element_count(array.pieces()) * array.chunks_in_piece());
  for (std::int64_t chunk = 0; chunk < std::ssize(found); ++chunk) {
    const ChunkBytes stored = ChunkFetcher{array, shared, read}.fetch(chunk, {});
    if (stored.constant != nullptr) continue;
    try {
      const Room text =
          room.bytes.first(codec::decode(chunking.filters, stored.skipped, stored.bytes, room.bytes));
      found[chunk].assign(text.begin(), text.end());
    } catch (const FormatError& error) {
      array.fail(chunk, error.what());
    }
  }
  return found;
}

}  // namespace fastshard::chunks
