#include "fastshard/chunks/copy_box.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "fastshard/chunks/transposition.hpp"

namespace fastshard::chunks {
namespace {

// The two innermost axes, of runs of `Size` bytes, or of `size` if that is 0.
template <int Size>
void copy_plane(const std::byte* from, std::byte* to, CopyAxis rows, CopyAxis columns, std::int64_t size) {
  // In a transposition, the lines that a strip of columns reads serve the following rows from the cache.
  const bool across = std::abs(columns.from) > std::abs(rows.from) && rows.extent > 1;
  const std::int64_t strip = !across ? columns.extent : std::abs(columns.from) >= 64 ? 16 : 512;
  for (std::int64_t first = 0; first < columns.extent; first += strip) {
    const std::int64_t count = std::min(strip, columns.extent - first);
    for (std::int64_t row = 0; row < rows.extent; ++row) {
      const std::byte* source = from + row * rows.from + first * columns.from;
      std::byte* target = to + row * rows.to + first * columns.to;
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < count; ++i) {
        std::memcpy(target + i * columns.to, source + i * columns.from, Size != 0 ? Size : size);
      }
    }
  }
}

// From pixels of `Bands` elements to a plane for each. With constant strides the compiler vectorises it.
template <int Size, int Bands>
void split_pixels(const std::byte* __restrict from, std::byte* __restrict to, std::int64_t plane_stride,
                  std::int64_t count) {
#ifndef __clang__
#pragma GCC ivdep
#endif
  for (std::int64_t i = 0; i < count; ++i) {
    for (std::int64_t band = 0; band < Bands; ++band)
      std::memcpy(to + band * plane_stride + i * Size, from + (i * Bands + band) * Size, Size);
  }
}

template <int Size>
void copy_elements(const std::byte* from, std::byte* to, CopyAxis rows, CopyAxis columns) {
  const bool pixels = rows.from == Size && columns.from == rows.extent * Size && columns.to == Size;
  if (pixels && rows.extent == 2) return split_pixels<Size, 2>(from, to, rows.to, columns.extent);
  if (pixels && rows.extent == 4) return split_pixels<Size, 4>(from, to, rows.to, columns.extent);
  copy_plane<Size>(from, to, rows, columns, Size);
}

void copy_runs(const std::byte* from, std::byte* to, std::span<const CopyAxis> axes, std::int64_t size) {
  if (axes.size() > 2) {
    for (std::int64_t i = 0; i < axes[0].extent; ++i) {
      copy_runs(from + i * axes[0].from, to + i * axes[0].to, axes.subspan(1), size);
    }
    return;
  }
  const CopyAxis rows = axes.size() == 2 ? axes[0] : CopyAxis{1, 0, 0};
  const CopyAxis columns = axes.empty() ? rows : axes.back();
  if (axes.size() == 2 && transpose_plane(from, to, rows, columns, size)) return;
  if (size == 1) return copy_elements<1>(from, to, rows, columns);
  if (size == 2) return copy_elements<2>(from, to, rows, columns);
  if (size == 4) return copy_elements<4>(from, to, rows, columns);
  if (size == 8) return copy_plane<8>(from, to, rows, columns, size);
  if (size == 16) return copy_plane<16>(from, to, rows, columns, size);
  if (size == 32) return copy_plane<32>(from, to, rows, columns, size);
  copy_plane<0>(from, to, rows, columns, size);
}

}  // namespace

void copy_box(const std::byte* from, std::byte* to, std::span<CopyAxis> axes, std::int64_t item_size) {
  std::size_t count = 0;
  for (const CopyAxis axis : axes) {
    if (axis.extent == 1) continue;
    const CopyAxis* outer = count > 0 ? &axes[count - 1] : nullptr;
    if (outer != nullptr && outer->from == axis.extent * axis.from && outer->to == axis.extent * axis.to) {
      axes[count - 1] = {outer->extent * axis.extent, axis.from, axis.to};
    } else {
      axes[count++] = axis;
    }
  }
  if (count > 0 && axes[count - 1].from == item_size && axes[count - 1].to == item_size) {
    item_size *= axes[--count].extent;
  } else if (count > 2) {  // The source's fastest axis becomes the rows of each plane.
    const auto outer = axes.first(count - 1);
    std::swap(*std::ranges::min_element(outer, {}, [](const CopyAxis& axis) { return std::abs(axis.from); }),
              outer.back());
  }
  copy_runs(from, to, axes.first(count), item_size);
}

}  // namespace fastshard::chunks
