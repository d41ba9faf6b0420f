#pragma once

#include "fastshard/chunks/chunk_index.hpp"

namespace fastshard::chunks {

// All stored elements in C order, with no loader or cache. It is for small arrays, such as coordinates.
std::vector<std::byte> read_whole(const ChunkedArray& array, const ReadPart& read);
// Each chunk as long as it turns out to be, as those of text do. One that is absent is empty.
std::vector<std::vector<std::byte>> read_chunks(const ChunkedArray& array, const ReadPart& read);

}  // namespace fastshard::chunks
