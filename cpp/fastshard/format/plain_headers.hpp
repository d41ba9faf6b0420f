// Formats that are one run of numbers behind a short header, and so would pass for headerless files.
#pragma once

#include "fastshard/format/array_info.hpp"

namespace fastshard {

// Each gives nothing for a file of another format, and throws FormatError for a bad one of its own.
std::optional<ArrayInfo> parse_llmc(const ReadBytes& read, std::int64_t size);
std::optional<ArrayInfo> parse_wav(const ReadBytes& read, std::int64_t size);

inline std::optional<ArrayInfo> parse_plain_header(const ReadBytes& read, std::int64_t size) {
  const std::optional<ArrayInfo> tokens = parse_llmc(read, size);
  return tokens ? tokens : parse_wav(read, size);
}

}  // namespace fastshard
