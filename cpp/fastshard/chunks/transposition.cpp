#include "fastshard/chunks/transposition.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

namespace fastshard::chunks {
namespace {

constexpr std::int64_t vector_bytes = 16;
constexpr std::int64_t line_bytes = 64;

// The lanes of two vectors in turn, from `First` on.
template <int First, class Vector, int... Lane>
Vector zipped(Vector first, Vector second, std::integer_sequence<int, Lane...> /*lanes*/) {
  constexpr int count = sizeof...(Lane);
#ifdef __clang__
  return __builtin_shufflevector(first, second, (First + Lane / 2 + Lane % 2 * count)...);
#else
  return __builtin_shuffle(first, second, Vector{(First + Lane / 2 + Lane % 2 * count)...});
#endif
}

// Zipping each vector with the one half the square further, once for each bit of the side, transposes it.
template <class T>
void transpose_square(const std::byte* from, std::int64_t from_stride, std::byte* to,
                      std::int64_t to_stride) {
  using Vector [[gnu::vector_size(vector_bytes)]] = T;
  constexpr int side = vector_bytes / sizeof(T);
  constexpr auto lanes = std::make_integer_sequence<int, side>{};
  Vector square[side];
#pragma GCC unroll 16
  for (int i = 0; i < side; ++i) std::memcpy(&square[i], from + i * from_stride, vector_bytes);
#pragma GCC unroll 4
  for (int bit = 1; bit < side; bit *= 2) {
    Vector next[side];
#pragma GCC unroll 8
    for (int i = 0; i < side; i += 2) {
      next[i] = zipped<0>(square[i / 2], square[(i + side) / 2], lanes);
      next[i + 1] = zipped<side / 2>(square[i / 2], square[(i + side) / 2], lanes);
    }
#pragma GCC unroll 16
    for (int i = 0; i < side; ++i) square[i] = next[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < side; ++i) std::memcpy(to + i * to_stride, &square[i], vector_bytes);
}

// The last squares overlap those before. Each column is a short run far from the others, which no hardware
// foresees, so the next strip's are fetched meanwhile.
template <class T>
void transpose(const std::byte* from, std::byte* to, CopyAxis rows, CopyAxis columns) {
  constexpr std::int64_t size = sizeof(T);
  constexpr std::int64_t side = vector_bytes / size;
  for (std::int64_t strip = 0; strip < columns.extent; strip += side) {
    const std::int64_t column = std::min(strip, columns.extent - side);
    const std::int64_t ahead = std::min(2 * side, columns.extent - side - column);
    for (std::int64_t square = 0; square < rows.extent; square += side) {
      const std::int64_t row = std::min(square, rows.extent - side);
      const std::byte* const source = from + row * size + column * columns.from;
      for (std::int64_t i = 0; ahead > 0 && square * size % line_bytes == 0 && i < side; ++i)
        __builtin_prefetch(source + (ahead + i) * columns.from);
      transpose_square<T>(source, columns.from, to + row * rows.to + column * size, rows.to);
    }
  }
}

}  // namespace

bool transpose_plane(const std::byte* from, std::byte* to, CopyAxis rows, CopyAxis columns,
                     std::int64_t size) {
  if (std::abs(rows.from) != size || std::abs(columns.to) != size || (size != 1 && size != 2 && size != 4) ||
      std::min(rows.extent, columns.extent) * size < vector_bytes)
    return false;
  const auto reverse = [&](CopyAxis& axis) {
    from += (axis.extent - 1) * axis.from;
    to += (axis.extent - 1) * axis.to;
    axis = {axis.extent, -axis.from, -axis.to};
  };
  if (rows.from < 0) reverse(rows);
  if (columns.to < 0) reverse(columns);
  if (size == 1) transpose<std::uint8_t>(from, to, rows, columns);
  if (size == 2) transpose<std::uint16_t>(from, to, rows, columns);
  if (size == 4) transpose<std::uint32_t>(from, to, rows, columns);
  return true;
}

}  // namespace fastshard::chunks
