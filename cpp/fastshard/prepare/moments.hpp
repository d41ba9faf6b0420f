#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

namespace fastshard {

// A summary of some values that can be joined with another (Chan, Golub and LeVeque's pairwise update).
// Infinities are counted and reach `min` and `max`; `mean` and `squares` then mean nothing.
struct Moments {
  std::int64_t count = 0;
  double mean = 0;
  double squares = 0;  // Of the distances from the mean.
  double min = std::numeric_limits<double>::infinity();
  double max = -std::numeric_limits<double>::infinity();

  void merge(const Moments& other);
};

// Adds values shaped (any, channels.size(), inner) to their channels, skipping NaN and `nodata`.
// The result depends on how the values are cut into calls, but not on the instruction set.
void accumulate(std::span<const float> values, std::size_t inner, double nodata, std::span<Moments> channels);
void accumulate(std::span<const double> values, std::size_t inner, double nodata,
                std::span<Moments> channels);

}  // namespace fastshard
