// What a field can do to its values.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace fastshard {

enum class Log : std::uint8_t { none, natural, db, symmetric };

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

// What all channels share.
struct ValueRules {
  std::vector<double> nodata = {};  // Each is a value of the stored type, and none is NaN.
  std::map<std::int64_t, std::int64_t> remap = {};
  Log log = Log::none;
  bool round = false;  // The input is float32 that was blended from integers, and is to be integers again.
  std::string nan_error = {};  // For a NaN on its way to an integer.
};

// For one channel: out = (clamp(log(remap(in is NaN or nodata ? fill : in)), low, high) - mean) * scale
struct Scaling {
  double mean = 0;
  double scale = 1;
  std::optional<double> fill;
  bool saturates = false;  // Set for vector components, in integer fields whose other channels would wrap.
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();

  bool clips() const { return low != Scaling{}.low || high != Scaling{}.high; }
  // The same for the input with its sign changed. What is filled in stays.
  Scaling negated() const {
    return {0 - mean, -scale, fill ? std::optional(-*fill) : std::nullopt, saturates, 0 - high, 0 - low};
  }
  bool operator==(const Scaling&) const = default;
};

}  // namespace fastshard
