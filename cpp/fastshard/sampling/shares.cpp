#include "fastshard/sampling/shares.hpp"

#include <cmath>

#include "fastshard/base/errors.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t shares_per_guide = 16;

// To 44 bits, which hides the rounding that tells (0.6, 0.3, 0.1) from (6, 3, 1). Denormals count as 0,
// since some threads take them for that.
double rounded_ratio(double ratio) {
  constexpr std::uint64_t step = 1 << 9;
  return ratio < 0x1p-100 ? 0
                          : std::bit_cast<double>((std::bit_cast<std::uint64_t>(ratio) + step / 2) & -step);
}

}  // namespace

Shares::Shares(std::int64_t size, const std::function<double(std::int64_t)>& weight, std::string_view owner)
    : starts_(size + 1) {
  double largest = 0;
  for (std::int64_t at = 0; at < size; ++at) {
    const double given = weight(at);
    if (!std::isfinite(given) || given < 0)
      refuse("The weight of ", owner, ' ', at, " is ", given,
             ". A weight must be a finite number, 0 or more.");
    largest = std::max(largest, given);
    starts_[at + 1] = std::bit_cast<std::int64_t>(given);
  }
  if (largest == 0)
    refuse("Every ", owner, "'s weight is 0, which leaves nothing to draw. Raise at least one.");
  const auto ratio = [&](std::int64_t at) {
    return rounded_ratio(std::bit_cast<double>(starts_[at + 1]) / largest);
  };
  double sum = 0;
  for (std::int64_t at = 0; at < size; ++at) sum += ratio(at);
  const double scale = std::ldexp(1, 60 - std::ilogb(sum));
  unit_ = 1 / scale;
  for (std::int64_t at = 0; at < size; ++at) {
    starts_[at + 1] = starts_[at] + static_cast<std::int64_t>(ratio(at) * scale);
    fingerprint_ = derive_key(std::bit_cast<std::uint64_t>(this->weight(at)), fingerprint_);
  }

  guide_shift_ =
      static_cast<int>(std::bit_width(static_cast<std::uint64_t>(total() / (size / shares_per_guide + 1))));
  guide_.resize((total() >> guide_shift_) + 2);
  std::int64_t at = 0;
  for (std::int64_t entry = 0; entry < std::ssize(guide_); ++entry) {
    while (at + 1 < size && starts_[at + 1] <= entry << guide_shift_) ++at;
    guide_[entry] = at;
  }
}

std::int64_t Shares::find(std::int64_t point) const {
  const std::int64_t* bounds = &guide_[point >> guide_shift_];
  const auto ends = starts_.begin() + 1;
  return std::upper_bound(ends + bounds[0], ends + bounds[1], point) - ends;
}

std::int64_t checked_epoch_length(std::int64_t length) {
  if (length < 1 || length > std::int64_t{1} << 56)
    refuse("length must be from 1 to 2^56, got ", length, '.');
  return length;
}

}  // namespace fastshard
