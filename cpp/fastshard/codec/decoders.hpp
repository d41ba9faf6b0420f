// Each returns how many bytes it wrote, and throws FormatError rather than pass the end of either span.
#pragma once

#include <cstring>

#include "fastshard/codec/filter.hpp"

namespace fastshard::codec {

[[noreturn]] inline void damaged(std::string_view what) {
  throw FormatError(concat("its ", what, " data is damaged or cut short"));
}

template <class T>
T little_endian(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

// Cuts `size` bytes off the front.
inline Bytes take(Bytes& bytes, std::uint64_t size, std::string_view what) {
  if (size > bytes.size()) damaged(what);
  const Bytes front = bytes.first(size);
  bytes = bytes.subspan(size);
  return front;
}

// libraries.cpp
bool has_libraries();
std::int64_t inflate(Bytes in, Room out, Codec framing);
std::int64_t unzstd(Bytes in, Room out);
std::int64_t unlz4(Bytes in, Room out);
std::int64_t unblosc(Bytes in, Room out);
std::uint32_t crc32(Bytes in);
// Of zlib data. If there is more than fits it returns nothing, and all but `inflate_margin` of `out` is
// filled.
std::optional<std::int64_t> inflate_start(Bytes in, Room out);
inline constexpr std::int64_t inflate_margin = (1 << 16) + 64;  // The longest step is a stored block.

// jpeg.cpp
std::int64_t unjpeg(const Filter& filter, Bytes in, Room out);

// framing.cpp
std::int64_t unlz4_sized(Bytes in, Room out);
std::int64_t unlz4_blocks(Bytes in, Room out);
std::int64_t unbitshuffle(const Filter& filter, Bytes in, Room out);

// expand.cpp
std::int64_t unlzf(Bytes in, Room out);
std::int64_t unlzw(Bytes in, Room out);
std::int64_t unpackbits(Bytes in, Room out);

// lower_bytes.cpp
std::int64_t add_lower_bytes(Bytes in, Room out, std::int64_t stored_size, bool big_endian);

// reorder.cpp. These keep the size, so `out` must have room for all of `in`.
void unshuffle(Bytes in, std::byte* out, std::int64_t item_size);
void unshuffle_bits(Bytes in, std::byte* out, std::int64_t item_size);  // Of a multiple of 8 items.
void undo_differences(const Filter& filter, Bytes in, std::byte* out);
void swap_bytes(Room items, std::int64_t item_size);

// checksums.cpp. These return what precedes the checksum.
Bytes verify_fletcher32(Bytes in);
Bytes verify_crc32c(Bytes in);

}  // namespace fastshard::codec
