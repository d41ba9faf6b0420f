#pragma once

#include <cstdint>

namespace fastshard {

// One change to RGB values that run from 0 to 1, as torchvision makes it.
struct ColorStep {
  enum class Kind : std::uint8_t { brightness, contrast, saturation, hue, grey };
  static constexpr int kinds = 5;

  Kind kind = Kind::grey;
  float amount = 0;  // A factor, or for the hue a share of the colour wheel.
};

inline constexpr float red_in_grey = 0.2989F;
inline constexpr float green_in_grey = 0.587F;
inline constexpr float blue_in_grey = 0.114F;
// The mean that contrast needs is a sum of greys in whole units of this size, so its order cannot matter.
inline constexpr float grey_units = 0x1p20F;

}  // namespace fastshard
