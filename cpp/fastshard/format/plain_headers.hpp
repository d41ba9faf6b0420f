// Formats that are one run of numbers behind a short header, and so would pass for headerless files.
#pragma once

#include "fastshard/format/array_info.hpp"

namespace fastshard {

// Frames of one sample for each channel.
struct Wav {
  DType dtype = DType::int16;  // Samples of 3 bytes are the upper ones of an int32, and of 5 to 7 an int64.
  std::int64_t sample_bytes = 0;  // As stored.
  bool big_endian = false;
  std::int64_t channels = 0;
  std::int64_t rate = 0;
  std::int64_t frames = 0;
  std::int64_t offset = 0;
};

// Each gives nothing for a file of another format, and throws FormatError for a bad one of its own.
std::optional<ArrayInfo> parse_llmc(const ReadBytes& read, std::int64_t size);
std::optional<Wav> parse_wav(const ReadBytes& read, std::int64_t size);
// Either, with tokens or frames as rows.
std::optional<ArrayInfo> parse_plain_header(const ReadBytes& read, std::int64_t size);

}  // namespace fastshard
