// A CRC is a remainder of polynomials, so 64 bytes can be multiplied by x^512 and added to the next 64
// without changing it. That folds any message into its last few bytes, which are then taken bit by bit.
#include "fastshard/prepare/checksum.hpp"

#include <array>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace fastshard {
namespace {

constexpr std::size_t block = 64;

std::uint32_t bitwise(std::span<const std::byte> data, std::uint32_t state) {
  for (const std::byte byte : data) {
    state ^= std::to_integer<std::uint32_t>(byte);
    for (int bit = 0; bit < 8; ++bit) state = (state >> 1) ^ ((state & 1) != 0 ? 0xEDB88320 : 0);
  }
  return state;
}

#ifdef __x86_64__
[[gnu::target("pclmul")]] std::uint32_t folded(std::span<const std::byte> blocks, std::uint32_t state) {
  const __m128i factors = _mm_set_epi64x(0x1C6E41596, 0x154442BD4);  // x^480 and x^544, reduced and mirrored.
  __m128i parts[block / sizeof(__m128i)];
  std::memcpy(parts, blocks.data(), block);
  parts[0] ^= _mm_cvtsi32_si128(static_cast<int>(state));
  for (const std::byte* next = blocks.data() + block; next != blocks.data() + blocks.size();) {
#pragma GCC unroll 4
    for (__m128i& part : parts) {
      __m128i incoming;
      std::memcpy(&incoming, next, sizeof incoming);
      next += sizeof incoming;
      part = _mm_clmulepi64_si128(part, factors, 0x00) ^ _mm_clmulepi64_si128(part, factors, 0x11) ^ incoming;
    }
  }
  std::array<std::byte, block> last{};
  std::memcpy(last.data(), parts, block);
  return bitwise(last, 0);
}
#endif

}  // namespace

bool has_fast_crc32() {
#ifdef __x86_64__
  return __builtin_cpu_supports("pclmul");
#else
  return false;
#endif
}

std::uint32_t crc32_of(std::span<const std::byte> data, std::uint32_t crc) {
  std::uint32_t state = ~crc;
#ifdef __x86_64__
  if (data.size() >= block && has_fast_crc32()) {
    state = folded(data.first(data.size() / block * block), state);
    data = data.last(data.size() % block);
  }
#endif
  return ~bitwise(data, state);
}

}  // namespace fastshard
