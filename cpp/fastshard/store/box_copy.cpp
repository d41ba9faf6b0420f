#include "fastshard/store/box_copy.hpp"

#include <bit>
#include <cstring>

namespace fastshard {
namespace {

static_assert(std::endian::native == std::endian::little);

template <int size>
std::byte* copy_axes(const Box& box, const BoxView& view, int axis, const std::byte* from, std::byte* to) {
  const Region& region = *box.region;
  const std::int64_t count = box.count(axis);
  const std::int64_t stride = view.strides[axis];
  if (axis + 1 < std::ssize(region.axes)) {
    for (std::int64_t i = 0; i < count; ++i)
      to = copy_axes<size>(box, view, axis + 1, from + view.offset(region, axis, i), to);
    return to;
  }
  if (!region.axes[axis].indices.empty()) {
    for (std::int64_t i = 0; i < count; ++i)
      std::memcpy(to + i * size, from + view.offset(region, axis, i), size);
  } else if (stride == size) {
    std::memcpy(to, from, count * size);
  } else {
    for (std::int64_t i = 0; i < count; ++i) std::memcpy(to + i * size, from + i * stride, size);
  }
  return to + count * size;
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

void fill_dense_strides(const Box& box, std::int64_t* strides) {
  std::int64_t stride = size_of(box.region->array->dtype);
  for (auto axis = static_cast<int>(box.region->axes.size()); axis-- > 0; stride *= box.count(axis))
    strides[axis] = stride;
}

void copy_dense(const Box& box, const BoxView& view, std::byte* target) {
  constexpr decltype(&copy_axes<1>) by_size[] = {copy_axes<1>, copy_axes<2>, copy_axes<4>, copy_axes<8>,
                                                 copy_axes<16>};
  const DType type = box.region->array->dtype;
  const int size = size_of(type);
  const std::byte* end =
      by_size[std::countr_zero(static_cast<unsigned>(size))](box, view, 0, view.data, target);
  if (!view.big_endian) return;
  const int word = is_complex(type) ? size / 2 : size;
  if (word == 2) swap_bytes<std::uint16_t>(target, end);
  if (word == 4) swap_bytes<std::uint32_t>(target, end);
  if (word == 8) swap_bytes<std::uint64_t>(target, end);
}

}  // namespace fastshard
