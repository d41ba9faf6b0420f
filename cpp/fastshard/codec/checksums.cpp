#include <algorithm>
#include <array>

#include "fastshard/codec/decoders.hpp"

#ifdef __x86_64__
#include <nmmintrin.h>
#endif

namespace fastshard::codec {
namespace {

// Fletcher's sums are modulo 65,535, but HDF5 writes a multiple other than 0 as 65,535.
std::uint64_t reduced(std::uint64_t sum) { return sum == 0 ? 0 : (sum - 1) % 65535 + 1; }

// Over big-endian words. A run of n words adds to the second sum each word times its distance from the
// run's end, which vectorises where the running sums do not.
std::uint32_t fletcher32(Bytes in) {
  constexpr std::size_t run = 256;
  std::uint64_t first = 0;
  std::uint64_t second = 0;
  for (std::size_t at = 0; at + 1 < in.size(); at += 2 * run) {
    const auto count = static_cast<std::uint16_t>(std::min(run, (in.size() - at) / 2));
    std::uint32_t plain = 0;
    std::uint32_t weighted = 0;
    for (std::uint16_t i = 0; i < count; ++i) {
      const std::uint16_t word = __builtin_bswap16(little_endian<std::uint16_t>(in.data() + at + 2 * i));
      plain += word;
      weighted += static_cast<std::uint32_t>(word) * static_cast<std::uint16_t>(count - i);
    }
    second = reduced(second + count * first + weighted);
    first = reduced(first + plain);
  }
  if (in.size() % 2 != 0) {
    first = reduced(first + (std::to_integer<std::uint64_t>(in.back()) << 8));
    second = reduced(second + first);
  }
  return static_cast<std::uint32_t>(second << 16 | first);
}

constexpr auto crc_table = [] {
  std::array<std::uint32_t, 256> table{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t state = byte;
    for (int bit = 0; bit < 8; ++bit) state = (state >> 1) ^ ((state & 1) != 0 ? 0x82F63B78 : 0);
    table[byte] = state;
  }
  return table;
}();

#ifdef __x86_64__
[[gnu::target("sse4.2")]] std::uint32_t crc_of_words(Bytes& in, std::uint64_t state) {
  for (; in.size() >= 8; in = in.subspan(8))
    state = _mm_crc32_u64(state, little_endian<std::uint64_t>(in.data()));
  return static_cast<std::uint32_t>(state);
}
#endif

std::uint32_t crc32c(Bytes in) {
  std::uint32_t state = ~0U;
#ifdef __x86_64__
  if (__builtin_cpu_supports("sse4.2")) state = crc_of_words(in, state);
#endif
  for (const std::byte byte : in)
    state = state >> 8 ^ crc_table[(state ^ std::to_integer<unsigned>(byte)) & 255];
  return ~state;
}

}  // namespace

Bytes verify_fletcher32(Bytes in) {
  const Bytes data = take(in, in.size() - 4, "Fletcher-32");
  const std::uint32_t sum = fletcher32(data);
  const std::uint32_t before_1_6_3 = (sum & 0x00FF00FF) << 8 | (sum >> 8 & 0x00FF00FF);  // Of HDF5.
  const auto stored = little_endian<std::uint32_t>(in.data());
  if (stored != sum && stored != before_1_6_3) throw FormatError("it fails its Fletcher-32 checksum");
  return data;
}

Bytes verify_crc32c(Bytes in) {
  const Bytes data = take(in, in.size() - 4, "CRC-32C");
  if (little_endian<std::uint32_t>(in.data()) != crc32c(data))
    throw FormatError("it fails its CRC-32C checksum");
  return data;
}

}  // namespace fastshard::codec
