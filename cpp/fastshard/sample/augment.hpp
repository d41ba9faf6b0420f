#pragma once

#include <utility>

#include "fastshard/sample/field.hpp"
#include "fastshard/sampling/random.hpp"

namespace fastshard {

struct Augment {
  bool hflip = false;
  bool vflip = false;
  bool rot90 = false;
  std::optional<Size> crop = {};

  bool any() const { return hflip || vflip || rot90 || crop; }
};

// One of the eight symmetries of a square: a transposition, then flips of the result.
enum Orientation : std::uint8_t { upright = 0, flip_x = 1, flip_y = 2, transposed = 4 };
inline constexpr int orientations = 8;

// Flips, then quarter turns counter-clockwise, from the four low bits of a draw.
constexpr int orientation_of(const Augment& augment, std::uint64_t bits) {
  bool x = augment.hflip && (bits & 1) != 0;
  bool y = augment.vflip && (bits & 2) != 0;
  const std::uint64_t turns = augment.rot90 ? (bits >> 2) & 3 : 0;
  if (turns % 2 == 1) std::swap(x, y);
  x = x != (turns >= 2);
  y = y != (turns == 1 || turns == 2);
  return (x ? flip_x : 0) | (y ? flip_y : 0) | (turns % 2 == 1 ? transposed : 0);
}

// What serves all fields of a sample. Saved states depend on these values, so they may never change.
struct Draw {
  int orientation = upright;
  std::int64_t top = 0;
  std::int64_t left = 0;
};

// `slack` is how much larger the picture is than the crop.
constexpr Draw draw_for(const Augment& augment, std::uint64_t bits, Size slack) {
  Draw draw{orientation_of(augment, bits), 0, 0};
  if (augment.crop) {
    draw.top = static_cast<std::int64_t>(derive_key(bits, 0) % (slack.height + 1));
    draw.left = static_cast<std::int64_t>(derive_key(bits, 1) % (slack.width + 1));
  }
  return draw;
}

}  // namespace fastshard
