#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "fastshard/sampling/random.hpp"

namespace fastshard {

// Weights as integer lengths, laid end to end, so that all arithmetic on them is exact. It holds 8.5 bytes
// for each. Only their ratios count, to 13 digits.
class Shares {
 public:
  // `owner` ("source", "sample") is for errors.
  Shares(std::int64_t size, const std::function<double(std::int64_t)>& weight, std::string_view owner);

  std::int64_t size() const { return std::ssize(starts_) - 1; }
  std::int64_t total() const { return starts_.back(); }
  std::int64_t start(std::int64_t at) const { return starts_[at]; }
  std::int64_t length(std::int64_t at) const { return starts_[at + 1] - starts_[at]; }
  // Relative to the largest. These weights give the same shares again.
  double weight(std::int64_t at) const { return static_cast<double>(length(at)) * unit_; }
  // The one that covers a point in [0, total).
  std::int64_t find(std::int64_t point) const;
  std::uint64_t fingerprint() const { return fingerprint_; }

 private:
  std::vector<std::int64_t> starts_;
  std::vector<std::int64_t> guide_;  // What covers each multiple of 2^guide_shift_.
  int guide_shift_ = 0;
  double unit_ = 1;
  std::uint64_t fingerprint_ = 0;
};

using Uint128 = __uint128_t;

constexpr std::uint64_t reversed_bits(std::uint64_t x) {
  x = (x >> 1 & 0x5555555555555555) | (x & 0x5555555555555555) << 1;
  x = (x >> 2 & 0x3333333333333333) | (x & 0x3333333333333333) << 2;
  x = (x >> 4 & 0x0F0F0F0F0F0F0F0F) | (x & 0x0F0F0F0F0F0F0F0F) << 4;
  return __builtin_bswap64(x);
}

// An epoch of n samples is n evenly spaced points on the line of shares, so each share holds its number of
// them to within one. This is where the first lies, in 2^-64 of the spacing. Successive epochs halve the
// gaps that the earlier ones have left (van der Corput's sequence), so a share of 1/4 comes every fourth.
constexpr std::uint64_t first_point_of(std::uint64_t seed, std::int64_t epoch) {
  return epoch_key(seed, 0, Purpose::shares) + reversed_bits(epoch);
}

// Throws unless an epoch can have that many samples.
std::int64_t checked_epoch_length(std::int64_t length);

}  // namespace fastshard
