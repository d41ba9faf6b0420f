#pragma once

#include <vector>

#include "fastshard/format/array_info.hpp"

namespace fastshard {

inline constexpr std::int64_t max_members = 10'000;

// The arrays of a .npz archive. A member that is no loadable array is listed with its problem, so
// that the others stay usable. Throws FormatError with a message that reads on from the file's name.
std::vector<ArrayInfo> parse_npz(const ReadBytes& read, std::int64_t size);

// Either format, told apart by content.
std::vector<ArrayInfo> parse_arrays(const ReadBytes& read, std::int64_t size);

}  // namespace fastshard
