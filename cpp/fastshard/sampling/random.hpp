// Every draw is a hash of seed, epoch and position, so no thread or process shares a generator.
// Saved states depend on these exact values: nothing here may change.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <utility>

#include "fastshard/sampling/feistel.hpp"

namespace fastshard {

// SplitMix64's finaliser.
constexpr std::uint64_t mix(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

constexpr std::uint64_t derive_key(std::uint64_t key, std::uint64_t value) {
  return mix(mix(key + 0x9E3779B97F4A7C15) + value * 0xD1342543DE82EF95);
}

// What a key is for, so that the uses of one seed are independent.
enum class Purpose : std::uint8_t { sequence, rotation, block, augmentation, shares, laps, forks, groups };

constexpr std::uint64_t epoch_key(std::uint64_t seed, std::int64_t epoch, Purpose purpose) {
  return derive_key(derive_key(seed, epoch), static_cast<std::uint64_t>(purpose));
}

inline void scramble_scalars(const Feistel& network, std::int64_t* values, std::int64_t count) {
  network.scramble_all<std::uint64_t>(values, count);
}

// A permutation of [0, size) in constant memory: a Feistel network over the next power of two,
// repeated until the value falls in range (cycle walking), which takes under two tries on average.
class Permutation {
 public:
  // Few `rounds` are quicker to set up, and less uniform.
  Permutation(std::int64_t size, std::uint64_t key, int rounds = 0) : size_(size) {
    const int bits =
        std::max<int>(2, std::bit_width(static_cast<std::uint64_t>(std::max<std::int64_t>(size, 1) - 1)));
    network_.low_bits = bits / 2;
    network_.high_bits = bits - bits / 2;
    network_.rounds = bits < 12 ? Feistel::max_rounds : 6;  // Narrow halves need more rounds to look uniform.
    if (rounds > 0) network_.rounds = rounds;
    for (int round = 0; round < network_.rounds; ++round) network_.keys[round] = derive_key(key, round);
  }

  std::int64_t operator()(std::int64_t index) const {
    do {
      network_.scramble<1>(reinterpret_cast<std::uint64_t*>(&index));
    } while (index >= size_);
    return index;
  }

  // The same for many values in place. No branch depends on a value, which makes it several times faster.
  void apply(std::int64_t* values, std::int64_t count, Scrambler scramble = scramble_scalars) const {
    constexpr std::int64_t at_once = 512;
    std::array<std::int64_t, at_once> pending;
    std::array<std::int64_t*, at_once> places;
    const std::int64_t size = size_;
    for (std::int64_t* const end = values + count; values != end;) {
      std::int64_t left = 0;
      const auto keep_if_outside = [&](std::int64_t value, std::int64_t* place) {
        pending[left] = value;
        places[left] = place;
        left += static_cast<std::int64_t>(value >= size);
      };
      const std::int64_t taken = std::min(at_once, end - values);
      scramble(network_, values, taken);
      for (std::int64_t i = 0; i < taken; ++i, ++values) keep_if_outside(*values, values);
      while (const std::int64_t tried = std::exchange(left, 0)) {
        scramble(network_, pending.data(), tried);
        for (std::int64_t i = 0; i < tried; ++i) keep_if_outside(*places[i] = pending[i], places[i]);
      }
    }
  }

 private:
  std::int64_t size_;
  Feistel network_;
};

}  // namespace fastshard
