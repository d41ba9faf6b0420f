// Files of other formats, known by their first bytes so that a refusal can say what they are.
#pragma once

#include <cstdint>
#include <string_view>

namespace fastshard {

struct Foreign {
  std::size_t offset;
  std::string_view magic;
  std::string_view what;
  std::string_view suffixes;  // Each is followed by a space.
  std::string_view remedy = "Decode it with its own library, and store the arrays with fastshard.Writer";

  bool is_suffix_of(std::string_view path) const;
};

inline constexpr std::int64_t foreign_magic_bytes = 512;

// Null if `start` is of no format that is known here.
const Foreign* foreign_format(std::string_view start);

}  // namespace fastshard
