#pragma once

#include "fastshard/codec/filter.hpp"

namespace fastshard::codec {

// The start of a Blosc 1 or Blosc 2 chunk.
struct BloscHeader {
  static constexpr std::int64_t max_length = 32;

  // Throws FormatError for a codec or filter that is not built in: the library would load a plugin.
  explicit BloscHeader(Bytes start);

  std::int64_t blocks() const { return (size + block_size - 1) / block_size; }

  std::int64_t length = 16;
  std::int64_t item_size;
  std::int64_t size;
  std::int64_t block_size;
  std::int64_t stored_size;
  bool copied;                  // The blocks follow as they are.
  bool constant = false;        // There are no blocks.
  bool has_dictionary = false;  // It follows the blocks' offsets.
  bool has_delta;               // Each block depends on the first.
};

}  // namespace fastshard::codec
