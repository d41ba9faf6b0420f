#pragma once

#include <optional>

namespace fastshard {

// out = ((in is NaN ? fill : in) - mean) * scale
struct Scaling {
  double mean = 0;
  double scale = 1;
  std::optional<double> fill;
  bool saturates = false;  // Set for vector components, in integer fields whose other channels would wrap.

  bool operator==(const Scaling&) const = default;
};

}  // namespace fastshard
