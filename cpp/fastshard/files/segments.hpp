#pragma once

#include "fastshard/files/shard_set.hpp"

namespace fastshard {

// Adds one file's rows to an array. Returns their segment, or null if there are none. Without a sample axis
// the file is one row. Throws FormatError if they do not go with those before them.
Segment* append_segment(Array& array, const std::vector<FileInfo>& files, std::int64_t file,
                        const ArrayInfo& info, std::optional<int> sample_axis);

// An array in one file, and where that and its parts are among a source's files.
struct FileArray {
  chunks::Description description;
  std::int64_t file = 0;
  std::int64_t first_part = 0;
  std::optional<int> sample_axis = {};
};

// Gives an array all its segments. `readings` has an entry for each file, or none. Throws FormatError.
void fill_array(Array& array, const std::vector<FileInfo>& files, std::vector<FileArray> stored,
                std::span<const FileReading> readings);

}  // namespace fastshard
