#include "fastshard/codec/blosc_header.hpp"

#include "fastshard/codec/decoders.hpp"

namespace fastshard::codec {

BloscHeader::BloscHeader(Bytes start) {
  if (std::ssize(start) < length) damaged("Blosc");
  const auto byte = [&](int at) { return std::to_integer<int>(start[at]); };
  const int flags = byte(2);
  item_size = byte(3);
  size = little_endian<std::int32_t>(&start[4]);
  block_size = little_endian<std::int32_t>(&start[8]);
  stored_size = little_endian<std::int32_t>(&start[12]);
  copied = (flags & 2) != 0;
  has_delta = (flags & 8) != 0;
  if ((flags & 5) == 5) {
    length = max_length;
    if (std::ssize(start) < length) damaged("Blosc");
    constexpr int delta = 3;
    constexpr int last_built_in = 4;
    for (int slot = 16; slot < 22; ++slot) {
      if (byte(slot) > last_built_in) {
        throw FormatError(concat("it needs the Blosc plugin filter ", byte(slot), ", which is not read"));
      }
      has_delta = has_delta || byte(slot) == delta;
    }
    has_dictionary = (byte(31) & 1) != 0;
    constant = (byte(31) & 0x70) != 0;
    // Blocks of varying length, and lazy or instrumented chunks, hold no array's elements.
    if ((byte(30) & 1) != 0 || (byte(31) & 0x8C) != 0) damaged("Blosc");
  }
  const int format = flags >> 5;
  if (!copied && !constant && (format == 2 || format > 4)) {
    throw FormatError(concat("its Blosc codec ", format, " is none of BloscLZ, LZ4, zlib and zstd"));
  }
  if (item_size == 0 || size < 0 || block_size <= 0 || stored_size < length ||
      (size > 0 && block_size > size)) {
    damaged("Blosc");
  }
}

}  // namespace fastshard::codec
