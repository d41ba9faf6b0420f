#include "fastshard/chunks/copy_box.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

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
  if (size == 1) return copy_elements<1>(from, to, rows, columns);
  if (size == 2) return copy_elements<2>(from, to, rows, columns);
  if (size == 4) return copy_elements<4>(from, to, rows, columns);
  if (size == 8) return copy_plane<8>(from, to, rows, columns, size);
  if (size == 16) return copy_plane<16>(from, to, rows, columns, size);
  if (size == 32) return copy_plane<32>(from, to, rows, columns, size);
  copy_plane<0>(from, to, rows, columns, size);
}

template <class T>
T load(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <class Stored, class Work, class Value>
void unpack_as(const Packing& packing, const std::byte* __restrict from, std::byte* __restrict to,
               std::int64_t count) {
  const auto scale = static_cast<Work>(packing.scale);
  const auto offset = static_cast<Work>(packing.offset);
  for (std::int64_t i = 0; i < count; ++i) {
    const auto value =
        static_cast<Value>(static_cast<Work>(load<Stored>(from + i * sizeof(Stored))) * scale + offset);
    std::memcpy(to + i * sizeof value, &value, sizeof value);
  }
  for (const Item& item : packing.missing) {
    const auto missing = load<Stored>(item.data());
    for (std::int64_t i = 0; i < count; ++i) {
      auto value = load<Value>(to + i * sizeof(Value));
      value = load<Stored>(from + i * sizeof(Stored)) == missing ? static_cast<Value>(NAN) : value;
      std::memcpy(to + i * sizeof value, &value, sizeof value);
    }
  }
}

template <class Stored>
void unpack_from(const Packing& packing, const std::byte* from, std::byte* to, std::int64_t count) {
  constexpr std::int64_t run = 2048;  // Both passes over it hit the L1 cache.
  const bool wide = packing.unpacked == DType::float64;
  const auto convert = wide             ? unpack_as<Stored, double, double>
                       : packing.single ? unpack_as<Stored, float, float>
                                        : unpack_as<Stored, double, float>;
  for (std::int64_t i = 0; i < count; i += run) {
    convert(packing, from + i * sizeof(Stored), to + i * (wide ? 8 : 4), std::min(run, count - i));
  }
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

void unpack(const Packing& packing, DType type, const std::byte* from, std::byte* to, std::int64_t count) {
  switch (type) {
    case DType::int8:
      return unpack_from<std::int8_t>(packing, from, to, count);
    case DType::int16:
      return unpack_from<std::int16_t>(packing, from, to, count);
    case DType::int32:
      return unpack_from<std::int32_t>(packing, from, to, count);
    case DType::int64:
      return unpack_from<std::int64_t>(packing, from, to, count);
    case DType::uint16:
      return unpack_from<std::uint16_t>(packing, from, to, count);
    case DType::uint32:
      return unpack_from<std::uint32_t>(packing, from, to, count);
    case DType::uint64:
      return unpack_from<std::uint64_t>(packing, from, to, count);
    case DType::float32:
      return unpack_from<float>(packing, from, to, count);
    case DType::float64:
      return unpack_from<double>(packing, from, to, count);
    default:
      return unpack_from<std::uint8_t>(packing, from, to, count);
  }
}

}  // namespace fastshard::chunks
