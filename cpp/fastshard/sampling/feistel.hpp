// The network behind every permutation. Saved states depend on its exact values: nothing here may change.
// The kernels compile it for vectors too, so it calls nothing.
#pragma once

#include <cstdint>

namespace fastshard {

// A bijection of the numbers below 2^(low_bits + high_bits).
struct Feistel {
  static constexpr int max_rounds = 16;

  // Of `count` values side by side, so that their multiplications overlap. `Bits` is uint64 or a vector of
  // it.
  template <int count, class Bits>
  [[gnu::always_inline]] void scramble(Bits* values) const {
    const std::uint64_t low_mask = (std::uint64_t{1} << low_bits) - 1;
    const std::uint64_t high_mask = (std::uint64_t{1} << high_bits) - 1;
    Bits low[count];
    Bits high[count];
#pragma GCC unroll 4
    for (int i = 0; i < count; ++i) {
      low[i] = values[i] & low_mask;
      high[i] = values[i] >> low_bits;
    }
    // Adding, where the textbook has xor, reaches the odd permutations too.
    for (int round = 0; round < rounds; round += 2) {
#pragma GCC unroll 4
      for (int i = 0; i < count; ++i) low[i] = (low[i] + hash(high[i], keys[round], low_bits)) & low_mask;
#pragma GCC unroll 4
      for (int i = 0; i < count; ++i)
        high[i] = (high[i] + hash(low[i], keys[round + 1], high_bits)) & high_mask;
    }
#pragma GCC unroll 4
    for (int i = 0; i < count; ++i) values[i] = high[i] << low_bits | low[i];
  }

  // All of an array, in place.
  template <class Bits>
  [[gnu::always_inline]] void scramble_all(std::int64_t* values, std::int64_t count) const {
    constexpr int together = 4;
    constexpr std::int64_t step = together * sizeof(Bits) / sizeof(std::int64_t);
    for (; count >= step; count -= step, values += step) {
      Bits some[together];
      __builtin_memcpy(some, values, sizeof some);
      scramble<together>(some);
      __builtin_memcpy(values, some, sizeof some);
    }
    for (; count > 0; --count) scramble<1>(reinterpret_cast<std::uint64_t*>(values++));
  }

  template <class Bits>
  [[gnu::always_inline]] static Bits hash(Bits half, std::uint64_t key, int bits) {
    const Bits x = (half + key) * 0xBF58476D1CE4E5B9;
    return (x ^ (x >> 32)) * 0x94D049BB133111EB >> (64 - bits);
  }

  int low_bits;
  int high_bits;
  int rounds;
  std::uint64_t keys[max_rounds];
};

using Scrambler = void (*)(const Feistel&, std::int64_t* values, std::int64_t count);

}  // namespace fastshard
