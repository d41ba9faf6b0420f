// Every draw is a hash of seed, epoch and position, so no thread or process shares a generator.
// Saved states depend on these exact values: nothing here may change.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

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
enum class Purpose : std::uint8_t { sequence, rotation, block, augmentation, shares, laps, forks };

constexpr std::uint64_t epoch_key(std::uint64_t seed, std::int64_t epoch, Purpose purpose) {
  return derive_key(derive_key(seed, epoch), static_cast<std::uint64_t>(purpose));
}

// A permutation of [0, size) in constant memory: a Feistel network over the next power of two,
// repeated until the value falls in range (cycle walking), which takes under two tries on average.
class Permutation {
 public:
  Permutation(std::int64_t size, std::uint64_t key) : size_(size) {
    const int bits =
        std::max<int>(2, std::bit_width(static_cast<std::uint64_t>(std::max<std::int64_t>(size, 1) - 1)));
    low_bits_ = bits / 2;
    high_bits_ = bits - low_bits_;
    rounds_ = bits < 12 ? max_rounds : 6;  // Narrow halves need more rounds to look uniform.
    for (int round = 0; round < rounds_; ++round) keys_[round] = derive_key(key, round);
  }

  std::int64_t operator()(std::int64_t index) const {
    do {
      index = scramble(index);
    } while (index >= size_);
    return index;
  }

  // The same for many values in place. No branch depends on a value, which makes it several times faster.
  void apply(std::int64_t* values, std::int64_t count) const {
    constexpr std::int64_t piece = 256;
    std::array<std::int64_t*, piece> pending;
    for (std::int64_t start = 0; start < count; start += piece) {
      std::int64_t left = std::min(piece, count - start);
      for (std::int64_t i = 0; i < left; ++i) pending[i] = values + start + i;
      while (left > 0) {
        for (std::int64_t i = 0; i < left; ++i) *pending[i] = scramble(*pending[i]);
        std::int64_t kept = 0;
        for (std::int64_t i = 0; i < left; ++i) {
          pending[kept] = pending[i];
          kept += static_cast<std::int64_t>(*pending[i] >= size_);
        }
        left = kept;
      }
    }
  }

 private:
  static constexpr int max_rounds = 16;

  static std::uint64_t round_value(std::uint64_t half, std::uint64_t key, int bits) {
    std::uint64_t x = (half + key) * 0xBF58476D1CE4E5B9;
    x = (x ^ (x >> 32)) * 0x94D049BB133111EB;
    return x >> (64 - bits);
  }

  std::int64_t scramble(std::int64_t value) const {
    const std::uint64_t low_mask = (std::uint64_t{1} << low_bits_) - 1;
    const std::uint64_t high_mask = (std::uint64_t{1} << high_bits_) - 1;
    std::uint64_t low = value & low_mask;
    std::uint64_t high = static_cast<std::uint64_t>(value) >> low_bits_;
    // Adding, where the textbook has xor, reaches the odd permutations too.
    for (int round = 0; round < rounds_; round += 2) {
      low = (low + round_value(high, keys_[round], low_bits_)) & low_mask;
      high = (high + round_value(low, keys_[round + 1], high_bits_)) & high_mask;
    }
    return static_cast<std::int64_t>(high << low_bits_ | low);
  }

  std::int64_t size_;
  int low_bits_;
  int high_bits_;
  int rounds_;
  std::array<std::uint64_t, max_rounds> keys_;
};

}  // namespace fastshard
