#include "fastshard/sample/densify.hpp"

#include <bit>
#include <cstring>

namespace fastshard {
namespace {

static_assert(std::endian::native == std::endian::little);

template <int size>
std::byte* copy_axes(const Shape& shape, const Shape& strides, std::size_t axis, const std::byte* from,
                     std::byte* to) {
  const std::int64_t extent = axis < shape.size() ? shape[axis] : 1;
  const std::int64_t stride = axis < shape.size() ? strides[axis] : size;
  if (axis + 1 < shape.size()) {
    for (std::int64_t i = 0; i < extent; ++i)
      to = copy_axes<size>(shape, strides, axis + 1, from + i * stride, to);
    return to;
  }
  if (stride == size) {
    std::memcpy(to, from, extent * size);
  } else {
    for (std::int64_t i = 0; i < extent; ++i) std::memcpy(to + i * size, from + i * stride, size);
  }
  return to + extent * size;
}

template <class Word>
void swap_bytes(std::byte* at, const std::byte* end) {
  for (; at < end; at += sizeof(Word)) {
    Word word = 0;
    std::memcpy(&word, at, sizeof word);
    word = static_cast<Word>(__builtin_bswap64(word) >> (64 - 8 * sizeof word));
    std::memcpy(at, &word, sizeof word);
  }
}

}  // namespace

void densify(const Array& array, const Segment& segment, std::int64_t rows, const std::byte* source,
             std::byte* target) {
  constexpr decltype(&copy_axes<1>) by_size[] = {copy_axes<1>, copy_axes<2>, copy_axes<4>, copy_axes<8>,
                                                 copy_axes<16>};
  const int size = size_of(array.dtype);
  const auto copy = by_size[std::countr_zero(static_cast<unsigned>(size))];
  std::byte* end = target;
  for (std::int64_t row = 0; row < rows; ++row) {
    end = copy(array.row_shape, segment.strides, 0, source + row * segment.row_stride, end);
  }
  if (!segment.big_endian) return;
  const int word = is_complex(array.dtype) ? size / 2 : size;
  if (word == 2) swap_bytes<std::uint16_t>(target, end);
  if (word == 4) swap_bytes<std::uint32_t>(target, end);
  if (word == 8) swap_bytes<std::uint64_t>(target, end);
}

}  // namespace fastshard
