// A pixel depends on the one before it, so a vector can only hold the bytes of one. Masks are faster than
// that: most of their differences are zero, and a run of zeros is a copy or a fill.
#include "fastshard/picture/png_filters.hpp"

#include <algorithm>
#include <cstring>
#include <type_traits>

namespace fastshard::picture {
namespace {

constexpr std::int64_t run_pixels = 16;

using EightBytes [[gnu::vector_size(8)]] = std::uint8_t;
using EightValues [[gnu::vector_size(16)]] = std::int16_t;

template <class T>
T load(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

// A pixel of `size` bytes, each widened.
template <int size>
struct Pixel {
  using Values = std::conditional_t<size == 1, int, EightValues>;

  static Values read(const std::byte* bytes) {
    if constexpr (size == 1) {
      return std::to_integer<int>(*bytes);
    } else {
      return __builtin_convertvector(load<EightBytes>(bytes), EightValues);
    }
  }

  static void write(std::byte* bytes, Values values) {
    if constexpr (size == 1) {
      *bytes = static_cast<std::byte>(values);
    } else {
      const auto narrow = __builtin_bit_cast(std::uint64_t, __builtin_convertvector(values, EightBytes));
      std::memcpy(bytes, &narrow, size);
    }
  }
};

template <RowFilter filter, class Values>
Values guess(Values left, Values above, Values corner) {
  if constexpr (filter == RowFilter::left) {
    return left;
  } else if constexpr (filter == RowFilter::average) {
    return (left + above) >> 1;
  } else {
    // Of the three, the nearest to left + above - corner. Ordering two of them spares the distances.
    const Values low = left < above ? left : above;
    const Values high = left < above ? above : left;
    const Values turn = corner * 3 - above - left;
    const Values unless_high = turn < high ? corner : low;
    return turn > low ? unless_high : high;
  }
}

// Whether the bytes of a run differ from `other`'s, or without one from zero.
template <int size>
bool differs(const std::byte* run, const std::byte* other = nullptr) {
  std::uint64_t any = 0;
  for (int i = 0; i < run_pixels * size; i += 8)
    any |= load<std::uint64_t>(run + i) ^ (other != nullptr ? load<std::uint64_t>(other + i) : 0);
  return any != 0;
}

// Restores a run that does not begin its row, if there is a short way to.
template <RowFilter filter, int size>
bool restore_plain_run(std::byte* run, const std::byte* above) {
  if (filter == RowFilter::average || differs<size>(run)) return false;
  if constexpr (filter == RowFilter::paeth) {
    if (std::memcmp(run - size, above - size, size) == 0) {
      std::memcpy(run, above, run_pixels * size);
      return true;
    }
    if (differs<size>(above, above - size)) return false;
  }
  std::byte left[size];
  std::memcpy(left, run - size, size);
  for (int i = 0; i < run_pixels; ++i) std::memcpy(run + i * size, left, size);
  return true;
}

template <RowFilter filter, int size>
void restore_row(std::byte* row, const std::byte* above, std::int64_t pixels) {
  using Values = typename Pixel<size>::Values;
  Values left{};
  Values corner{};
  for (std::int64_t x = 0; x < pixels;) {
    const std::int64_t first = x;
    while (x > 0 && x + run_pixels <= pixels &&
           restore_plain_run<filter, size>(row + x * size, above + x * size))
      x += run_pixels;
    if (x > first) {
      left = Pixel<size>::read(row + (x - 1) * size);
      corner = Pixel<size>::read(above + (x - 1) * size);
    }
    for (const std::int64_t end = std::min(x + run_pixels, pixels); x < end; ++x) {
      const Values upper = Pixel<size>::read(above + x * size);
      left = (Pixel<size>::read(row + x * size) + guess<filter>(left, upper, corner)) & 0xFF;
      corner = upper;
      Pixel<size>::write(row + x * size, left);
    }
  }
}

template <RowFilter filter>
void restore_row(std::byte* row, const std::byte* above, std::int64_t pixels, int pixel_bytes) {
  switch (pixel_bytes) {
    case 1:
      return restore_row<filter, 1>(row, above, pixels);
    case 2:
      return restore_row<filter, 2>(row, above, pixels);
    case 3:
      return restore_row<filter, 3>(row, above, pixels);
    case 4:
      return restore_row<filter, 4>(row, above, pixels);
    case 6:
      return restore_row<filter, 6>(row, above, pixels);
    default:
      return restore_row<filter, 8>(row, above, pixels);
  }
}

}  // namespace

void unfilter(RowFilter filter, std::byte* row, const std::byte* above, std::int64_t pixels,
              int pixel_bytes) {
  switch (filter) {
    case RowFilter::none:
      return;
    case RowFilter::left:
      return restore_row<RowFilter::left>(row, above, pixels, pixel_bytes);
    case RowFilter::above:
      for (std::int64_t i = 0; i < pixels * pixel_bytes; ++i)
        row[i] = static_cast<std::byte>(std::to_integer<int>(row[i]) + std::to_integer<int>(above[i]));
      return;
    case RowFilter::average:
      return restore_row<RowFilter::average>(row, above, pixels, pixel_bytes);
    case RowFilter::paeth:
      return restore_row<RowFilter::paeth>(row, above, pixels, pixel_bytes);
  }
}

}  // namespace fastshard::picture
