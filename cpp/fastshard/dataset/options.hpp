#pragma once

#include <cstdint>
#include <optional>

namespace fastshard {

enum class PadMode : std::uint8_t { constant, edge, reflect };
enum class Resample : std::uint8_t { linear, nearest, vote };

// An amount for each, in the order in which they apply.
template <class Amount>
struct JitterOf {
  std::optional<Amount> noise = {};       // The deviation of added Gaussian noise.
  std::optional<Amount> blur = {};        // A Gaussian's sigma, in pixels.
  std::optional<Amount> brightness = {};  // A factor.
  std::optional<Amount> contrast = {};    // A factor about the mean. Values keep within their old range.
  std::optional<Amount> coarsen = {};     // The share of its size that a sample shrinks to, and returns from.
  std::optional<Amount> gamma = {};       // An exponent for the range of values. Mean and deviation stay.

  bool any() const { return noise || blur || brightness || contrast || coarsen || gamma; }
};

}  // namespace fastshard
