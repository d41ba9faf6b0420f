#pragma once

#include <vector>

#include "fastshard/format/array_info.hpp"

namespace fastshard {

inline constexpr std::string_view npy_magic = "\x93NUMPY";
inline constexpr std::int64_t max_header_bytes = 1 << 20;
inline constexpr std::size_t max_axes = 32;

// The arrays in `size` bytes of .npy data: one, or one per field of a structured type.
// Throws FormatError with a message that reads on from the file's name.
std::vector<ArrayInfo> parse_npy(const ReadBytes& read, std::int64_t size);

}  // namespace fastshard
