#pragma once

#include "fastshard/storage/shard_set.hpp"

namespace fastshard {

inline bool is_dense(const Array& array, const Segment& segment, std::int64_t rows) {
  return segment.dense && (rows == 1 || segment.row_stride == array.row_bytes());
}

// Copies consecutive rows into C order and this machine's byte order, which is what the kernels read.
void densify(const Array& array, const Segment& segment, std::int64_t rows, const std::byte* source,
             std::byte* target);

}  // namespace fastshard
