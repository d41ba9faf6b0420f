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

}  // namespace fastshard::chunks
