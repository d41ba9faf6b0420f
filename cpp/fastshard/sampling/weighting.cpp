// Evenly spaced points would pick every tenth sample, say, and so one class of ten that take turns. Under a
// shuffle the line is therefore scrambled, as Owen does it: each aligned range of samples, up to some 32
// spacings long, swaps its halves or not. A sample stays in one piece, so its count stays within one.
#include "fastshard/sampling/weighting.hpp"

namespace fastshard {

Weighting::Weighting(std::shared_ptr<const Shares> shares, std::int64_t length, const Drawing& drawing)
    : shares_(std::move(shares)),
      length_(checked_epoch_length(length)),
      seed_(drawing.shuffle ? drawing.seed : 0),
      scrambled_(drawing.shuffle ? std::int64_t{32} << std::bit_width(
                                       static_cast<std::uint64_t>(shares_->size() / length_))
                                 : 1) {}

std::int64_t Weighting::sample_at(std::int64_t place, std::int64_t epoch) const {
  const Shares& shares = *shares_;
  const Uint128 total = shares.total();
  auto point =
      static_cast<std::int64_t>((place * total + (first_point_of(seed_, epoch) * total >> 64)) / length_);
  std::int64_t first = shares.find(point) & -scrambled_;
  point -= shares.start(first);
  const std::uint64_t key = epoch_key(seed_, 1, Purpose::shares);
  const auto start = [&](std::int64_t at) { return shares.start(std::min(at, shares.size())); };
  for (std::int64_t half = scrambled_ / 2; half > 0; half /= 2) {
    const std::int64_t middle = first + half;
    const auto swapped = static_cast<std::int64_t>(mix(key + middle) >> 63);
    const std::int64_t leading = start(middle + swapped * half) - start(first + swapped * half);
    const std::int64_t trails = point >= leading ? 1 : 0;
    point -= trails * leading;
    first += (trails ^ swapped) * half;
  }
  return first;
}

}  // namespace fastshard
