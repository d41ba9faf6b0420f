// Filters that keep a chunk's size. The loops are shaped for the compiler to vectorise.
#include <array>
#include <utility>

#include "fastshard/codec/decoders.hpp"
#include "fastshard/codec/scratch.hpp"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace fastshard::codec {
namespace {

// Item i takes byte i of each plane.
template <int Planes>
void interleave(const std::byte* __restrict in, std::int64_t step, std::int64_t count,
                std::byte* __restrict out) {
  for (std::int64_t i = 0; i < count; ++i) {
    for (int plane = 0; plane < Planes; ++plane) out[i * Planes + plane] = in[plane * step + i];
  }
}

void interleave(const std::byte* in, std::int64_t step, std::int64_t count, std::byte* out,
                std::int64_t planes) {
  if (planes == 1) return interleave<1>(in, step, count, out);
  if (planes == 2) return interleave<2>(in, step, count, out);
  if (planes == 4) return interleave<4>(in, step, count, out);
  if (planes == 8) return interleave<8>(in, step, count, out);
  for (std::int64_t i = 0; i < count; ++i) {
    for (std::int64_t plane = 0; plane < planes; ++plane) out[i * planes + plane] = in[plane * step + i];
  }
}

// Rows 0 to 7 hold bits 0 to 7 of eight bytes at each place. Three rounds of swaps transpose each 8x8.
void gather_bits(const std::byte* __restrict in, std::int64_t count, std::byte* __restrict out) {
  for (std::int64_t i = 0; i < count; ++i) {
    std::array<std::byte, 8> rows;
    for (int row = 0; row < 8; ++row) rows[row] = in[row * count + i];
    const auto exchange = [&](int row, int shift, int mask) {
      const std::byte moved = (rows[row] >> shift ^ rows[row + shift]) & static_cast<std::byte>(mask);
      rows[row] ^= moved << shift;
      rows[row + shift] ^= moved;
    };
    for (int row = 0; row < 4; ++row) exchange(row, 4, 0x0F);
    for (int row = 0; row < 4; ++row) exchange(row + (row & 2), 2, 0x33);
    for (int row = 0; row < 4; ++row) exchange(2 * row, 1, 0x55);
    for (int row = 0; row < 8; ++row) out[8 * i + row] = rows[row];
  }
}

// out[i] = in[i] + out[i - gap], from byte `start` on. Both may be the same row.
template <class T>
void sum_from(std::int64_t start, const std::byte* in, std::byte* out, std::int64_t size, std::int64_t gap) {
  for (std::int64_t i = start; i < size; i += sizeof(T)) {
    const T sum = little_endian<T>(in + i) + (i >= gap ? little_endian<T>(out + i - gap) : 0);
    std::memcpy(out + i, &sum, sizeof sum);
  }
}

#ifdef __SSE2__
template <class T>
__m128i add(__m128i left, __m128i right) {
  if constexpr (sizeof(T) == 1) return _mm_add_epi8(left, right);
  if constexpr (sizeof(T) == 2) return _mm_add_epi16(left, right);
  return sizeof(T) == 4 ? _mm_add_epi32(left, right) : _mm_add_epi64(left, right);
}

// Sums 16 bytes at a time by doubling the gap, and returns how far it came.
template <class T, int Gap>
std::int64_t sum_words(const std::byte* in, std::byte* out, std::int64_t size) {
  __m128i sums = _mm_setzero_si128();
  std::int64_t i = 0;
  for (; i + 16 <= size; i += 16) {
    sums = add<T>(_mm_srli_si128(sums, 16 - Gap), _mm_loadu_si128(reinterpret_cast<const __m128i*>(in + i)));
    if constexpr (Gap < 16) sums = add<T>(sums, _mm_slli_si128(sums, Gap));
    if constexpr (2 * Gap < 16) sums = add<T>(sums, _mm_slli_si128(sums, 2 * Gap));
    if constexpr (4 * Gap < 16) sums = add<T>(sums, _mm_slli_si128(sums, 4 * Gap));
    if constexpr (8 * Gap < 16) sums = add<T>(sums, _mm_slli_si128(sums, 8 * Gap));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out + i), sums);
  }
  return i;
}
#endif

template <class T>
void sum_row(const std::byte* in, std::byte* out, std::int64_t size, std::int64_t distance) {
  std::int64_t done = 0;
#ifdef __SSE2__
  static constexpr auto by_distance = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{&sum_words<T, (I + 1) * sizeof(T)>...};
  }(std::make_integer_sequence<int, 16 / sizeof(T)>());
  if (distance <= std::ssize(by_distance)) done = by_distance[distance - 1](in, out, size);
#endif
  sum_from<T>(done, in, out, size, distance * static_cast<std::int64_t>(sizeof(T)));
}

template <class T>
void swap_each(Room items) {
  for (std::size_t i = 0; i + sizeof(T) <= items.size(); i += sizeof(T)) {
    T item = little_endian<T>(items.data() + i);
    if constexpr (sizeof(T) == 2) item = __builtin_bswap16(item);
    if constexpr (sizeof(T) == 4) item = __builtin_bswap32(item);
    if constexpr (sizeof(T) == 8) item = __builtin_bswap64(item);
    std::memcpy(items.data() + i, &item, sizeof item);
  }
}

}  // namespace

void unshuffle(Bytes in, std::byte* out, std::int64_t item_size) {
  const std::int64_t count = std::ssize(in) / item_size;
  interleave(in.data(), count, count, out, item_size);
  for (std::int64_t i = count * item_size; i < std::ssize(in); ++i) out[i] = in[i];
}

void unshuffle_bits(Bytes in, std::byte* out, std::int64_t item_size) {
  thread_local Scratch scratch;
  const Room planes = scratch.get(in.size());
  const std::int64_t count = std::ssize(in) / item_size;
  for (std::int64_t at = 0; at < std::ssize(in); at += count) gather_bits(&in[at], count / 8, &planes[at]);
  unshuffle(planes, out, item_size);
  scratch.trim();
}

void undo_differences(const Filter& filter, Bytes in, std::byte* out) {
  thread_local Scratch scratch;
  const std::int64_t item = filter.item_size;
  const std::int64_t size = filter.length * item;
  if (std::ssize(in) % size != 0) damaged("predicted");
  for (std::int64_t at = 0; at < std::ssize(in); at += size) {
    const std::byte* row = &in[at];
    if (filter.codec == Codec::float_differences) {  // Planes of bytes, the most significant first.
      std::byte* const planes = scratch.get(size).data();
      sum_row<std::uint8_t>(row, planes, size, filter.distance);
      interleave(planes + size - filter.length, -filter.length, filter.length, out + at, item);
      continue;
    }
    if (filter.codec == Codec::swapped_differences) {
      row = static_cast<std::byte*>(std::memcpy(out + at, row, size));
      swap_bytes({out + at, static_cast<std::size_t>(size)}, item);
    }
    if (item == 1) sum_row<std::uint8_t>(row, out + at, size, filter.distance);
    if (item == 2) sum_row<std::uint16_t>(row, out + at, size, filter.distance);
    if (item == 4) sum_row<std::uint32_t>(row, out + at, size, filter.distance);
    if (item == 8) sum_row<std::uint64_t>(row, out + at, size, filter.distance);
  }
  scratch.trim();
}

void swap_bytes(Room items, std::int64_t item_size) {
  if (item_size == 2) swap_each<std::uint16_t>(items);
  if (item_size == 4) swap_each<std::uint32_t>(items);
  if (item_size == 8) swap_each<std::uint64_t>(items);
}

}  // namespace fastshard::codec
