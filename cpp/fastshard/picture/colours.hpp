// Pillow's conversions to RGB and to grey.
#pragma once

#include <array>

#include "fastshard/picture/picture.hpp"

namespace fastshard::picture {

using Palette = std::array<std::uint8_t, 3 * 256>;

// What a pixel holds: an index, or grey or RGB with or without alpha after it.
struct Samples {
  std::int64_t channels = 1;
  bool wide = false;  // Of 16 bits, in this machine's byte order.
  const Palette* palette = nullptr;
};

// `out` may be `in`, if a pixel does not grow.
void convert(const Samples& samples, Mode mode, const std::byte* in, std::int64_t pixels, std::byte* out);
// In place. Adobe's files hold what each ink leaves of the light, and Pillow takes all to be such.
void cmyk_to_rgb(std::byte* row, std::int64_t pixels);

}  // namespace fastshard::picture
