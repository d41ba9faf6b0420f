#pragma once

#include "fastshard/files/shard_set.hpp"

namespace fastshard {

// Throws if a headerless file does not fit the source's sample axis.
std::optional<int> sample_axis_of(const ScannedFile& file, const ArrayInfo& info, std::optional<int> given,
                                  const std::optional<RawFormat>& raw, bool is_static);
bool is_static(const Source& source, const Array& array);
// Its arrays, in words.
std::string names_in(const ScannedFile& file);

// Adds one file's rows to an array. Returns their segment, or null if there are none. Without a sample axis
// the file is one row. Throws FormatError if they do not go with those before them.
Segment* append_segment(Array& array, const std::vector<FileInfo>& files, std::int64_t file,
                        const ArrayInfo& info, std::optional<int> sample_axis, std::int64_t member = -1);

// An array in one file, and where that and its parts are among a source's files.
struct FileArray {
  chunks::Description description;
  std::int64_t file = 0;
  std::int64_t first_part = 0;
  std::optional<int> sample_axis = {};
  std::int64_t member = -1;  // As a Segment's.
};

// Gives an array all its segments. `readings` has an entry for each file, or none. Throws FormatError.
void fill_array(Array& array, const std::vector<FileInfo>& files, std::vector<FileArray> stored,
                std::span<const FileReading> readings);

}  // namespace fastshard
