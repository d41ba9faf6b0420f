#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace fastshard {

enum class DType : std::uint8_t {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
};

// NumPy's and torch's name: "float32", "bool".
std::string_view name_of(DType type);
int size_of(DType type);
std::optional<DType> dtype_named(std::string_view name);

constexpr bool is_signed_integer(DType type) { return type >= DType::int8 && type <= DType::int64; }
constexpr bool is_integral(DType type) { return type <= DType::uint64; }  // Booleans too.
constexpr bool is_floating(DType type) { return type >= DType::float16 && type <= DType::float64; }
constexpr bool is_complex(DType type) { return type >= DType::complex64; }
constexpr DType real_part(DType type) {
  if (!is_complex(type)) return type;
  return type == DType::complex64 ? DType::float32 : DType::float64;
}

// Normalising runs in double precision where float would lose digits.
constexpr bool needs_double(DType type) {
  return type == DType::int32 || type == DType::uint32 || type == DType::int64 || type == DType::uint64 ||
         type == DType::float64;
}

// Warps find their coordinates in fixed point, with this many bits after it.
inline constexpr int coordinate_bits = 16;
inline constexpr std::int64_t whole_pixel = 1 << coordinate_bits;

}  // namespace fastshard
