#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace fastshard::detail {

// The part of Python's literal syntax that .npy headers use. Nothing is ever evaluated.
struct Literal {
  enum class Kind : std::uint8_t { integer, boolean, string, tuple, list, dict };
  Kind kind = Kind::integer;
  std::int64_t number = 0;
  std::string text;            // UTF-8.
  std::vector<Literal> items;  // A dict alternates keys and values.
};

inline constexpr int max_literal_depth = 32;

// Throws FormatError. Text that is not `utf8` is Latin-1.
Literal parse_literal(std::string_view text, bool utf8);

}  // namespace fastshard::detail
