// The first bytes make a description, and the rest is its file. One that is accepted must be safe to read.
#include <cstring>

#include "checks.hpp"
#include "fastshard/chunks/chunk_reader.hpp"

namespace {

using fastshard::fuzz::require;
namespace chunks = fastshard::chunks;

struct Input {
  std::int64_t next() { return rest.empty() ? 0 : std::exchange(rest, rest.subspan(1))[0]; }
  // Mostly small, and now and then negative or vast.
  std::int64_t number() {
    const std::int64_t first = next();
    if (first < 250) return first;
    return first == 255 ? -next() : next() << (11 * (first - 249));
  }

  std::span<const std::uint8_t> rest;
};

chunks::Description describe(Input& input) {
  chunks::Description described;
  chunks::Chunking chunking;
  fastshard::ArrayInfo& info = described.info;
  const auto type = static_cast<fastshard::DType>(input.next() % 15);
  const std::int64_t flags = input.next();
  info.dtype = type;
  info.item_size = size_of(type);
  info.big_endian = (flags & 1) != 0;
  info.offset = input.number();
  for (std::int64_t axes = input.next() % 4; axes > 0; --axes) {
    for (auto* values : {&info.shape, &info.strides, &chunking.piece, &chunking.chunk})
      values->push_back(input.number());
  }
  chunking.bytes = input.number();
  chunking.exact = (flags & 2) != 0;
  chunking.index_checksum = (flags & 4) != 0;
  chunking.index = static_cast<chunks::Chunking::Index>(flags >> 6);
  if (const std::int64_t codec = input.next(); codec <= static_cast<int>(fastshard::codec::Codec::crc32c)) {
    chunking.filters.push_back({static_cast<fastshard::codec::Codec>(codec)});
  }
  for (std::int64_t rows = input.next() % 8; rows > 0; --rows) {
    if ((flags & 8) != 0) chunking.table.numbers.push_back(input.number());
    chunking.table.offsets.push_back(input.number());
    chunking.table.sizes.push_back(input.number());
  }
  if ((flags & 16) != 0) described.packing = {.scale = 2, .missing = {chunks::Item{}}};
  if ((flags & 32) != 0) described.chunking = chunking;
  return described;
}

void read_a_corner(const chunks::ChunkedArray& array, std::span<const std::uint8_t> file, bool keep) {
  const chunks::ReadPart read = [&](std::int64_t part, std::span<const chunks::Range> ranges) {
    for (const chunks::Range& range : ranges) {
      require(part == -1 && range.offset >= 0 && range.offset + range.target.size() <= file.size());
      std::memcpy(range.target.data(), file.data() + range.offset, range.target.size());
    }
  };
  std::vector<chunks::Selection> box;
  std::int64_t count = 1;
  for (const std::int64_t extent : array.info().shape) {
    const std::int64_t taken = std::min<std::int64_t>(extent, 12);
    box.push_back({extent - taken, taken, nullptr, std::exchange(count, count * taken)});
  }
  chunks::SharedChunks shared;
  shared.decoded.set_capacity(4096);
  std::vector<std::byte> out(count * size_of(array.dtype()));
  chunks::ChunkReader({array, shared, read}, 0, keep).read(box, out.data());
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chooses the name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  Input input{{data, size}};
  chunks::Description described = describe(input);
  try {
    const chunks::ChunkedArray array(std::move(described), {std::ssize(input.rest)});
    if (array.chunking().bytes <= (1 << 20)) read_a_corner(array, input.rest, size % 2 == 0);
  } catch (const fastshard::FormatError& error) {
    require(!std::string_view(error.what()).empty());
  }
  return 0;
}
