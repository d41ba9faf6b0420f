// The steps that turned a chunk's elements into its stored bytes, and undoing them.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "fastshard/base/errors.hpp"

namespace fastshard::codec {

using Bytes = std::span<const std::byte>;
using Room = std::span<std::byte>;

enum class Codec : std::uint8_t {
  zlib,
  gzip,
  zstd,
  lz4,         // numcodecs' framing: a size and one block.
  lz4_blocks,  // HDF5's framing.
  blosc,
  lzf,
  lzw,
  packbits,
  bitshuffle,
  bitshuffle_lz4,
  bitshuffle_zstd,
  shuffle,
  upper_bytes,          // Only `item_size` of each integer's, as in a WAV file of 24 bits.
  swapped_upper_bytes,  // The same of big-endian ones.
  differences,          // TIFF's predictor 2, which leaves this machine's byte order.
  swapped_differences,  // The same in a big-endian file.
  float_differences,    // TIFF's predictor 3.
  fletcher32,
  crc32c,
  deflate,  // Bare, as in a zip archive.
  jpeg,     // A tile or strip of a TIFF.
  foreign,  // See foreign.hpp.
};

struct Filter {
  Codec codec = Codec::zlib;
  std::int64_t item_size = 1;  // For shuffles and differences.
  std::int64_t length = 0;     // Elements in a row of differences or of JPEG, or in a block of bitshuffle.
  std::int64_t distance = 1;   // Elements between the two of a difference, or in a pixel of JPEG.
  std::string name = {};       // Of a foreign decoder.
  // For a foreign decoder. For JPEG: "ycbcr", "rgb" or "other", a space, and the shared tables in
  // hexadecimal.
  std::string settings = {};
};

inline constexpr std::int64_t max_chunk_bytes = (std::int64_t{1} << 32) - 1024;
inline constexpr std::size_t max_filters = 16;

std::string_view name_of(Codec codec);
std::optional<Codec> codec_named(std::string_view name);
// Throws FormatError if a number is out of range, or this build lacks a decoder.
void check_filters(std::span<const Filter> filters);
// What `decode` needs for a result of `size` bytes.
std::int64_t room_for(std::span<const Filter> filters, std::int64_t size);

// Undoes checked filters, last to first, except each filter i whose bit is set in `skipped`. Returns how
// many bytes it put in `out`. Throws FormatError for damaged input, and if the result would not fit.
// A foreign decoder is told the number of the `chunk`.
std::int64_t decode(std::span<const Filter> filters, std::uint32_t skipped, Bytes stored, Room out,
                    std::int64_t chunk = 0);

}  // namespace fastshard::codec
