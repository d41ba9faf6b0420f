#pragma once

#include "fastshard/storage/shard_set.hpp"

namespace fastshard {

// Adds one file's rows to an array. Returns their segment, or null if there are none. Without a sample axis
// the file is one row. Throws FormatError if they do not go with those before them.
Segment* append_segment(Array& array, const std::vector<FileInfo>& files, std::int64_t file,
                        const ArrayInfo& info, std::optional<int> sample_axis);

}  // namespace fastshard
