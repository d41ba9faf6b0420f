#pragma once

#include "fastshard/chunks/chunk_index.hpp"

namespace fastshard::chunks {

// All stored elements in C order, with no loader or cache. It is for small arrays, such as coordinates.
std::vector<std::byte> read_whole(const ChunkedArray& array, const ReadPart& read);

}  // namespace fastshard::chunks
