#pragma once

#include <algorithm>
#include <span>

#include "fastshard/dataset/field.hpp"

namespace fastshard {

// A random amount: uniform, and applied with that chance.
struct Range {
  double low = 0;
  double high = 0;
  double chance = 1;
};

using Jitter = JitterOf<Range>;

// torchvision's ColorJitter, applied with that `chance`, and then its RandomGrayscale.
struct Color {
  std::optional<Range> brightness = {};
  std::optional<Range> contrast = {};
  std::optional<Range> saturation = {};
  std::optional<Range> hue = {};
  double grey = 0;
  double chance = 1;

  bool any() const { return brightness || contrast || saturation || hue || grey != 0; }
};

// As FASTSHARD_FIELD_OPTIONS.
#define FASTSHARD_AUGMENT_OPTIONS(OPTION)                                                                  \
  OPTION(bool, hflip, false)                                                                               \
  OPTION(bool, vflip, false)                                                                               \
  OPTION(bool, dflip, false)                                                                               \
  OPTION(bool, rot90, false)                                                                               \
  OPTION(std::vector<std::int64_t>, pad, {}) /* Before the crop: one for all its axes, or one for each. */ \
  OPTION(std::optional<Size>, crop, {})                                                                    \
  OPTION(std::optional<Range>, area, {})                                                                   \
  OPTION(std::optional<Range>, aspect, {})                                                                 \
  OPTION(std::vector<Range>, rotate, {}) /* Degrees about D, and then perhaps about H and W. */            \
  OPTION(std::optional<Range>, scale, {})                                                                  \
  OPTION(std::optional<Color>, color, {})                                                                  \
  OPTION(std::optional<Jitter>, jitter, {})

struct Augment {
  FASTSHARD_AUGMENT_OPTIONS(FASTSHARD_DECLARE_OPTION)
  std::vector<Augment> views = {};  // One for each, in place of the options. Else those serve all views.

  std::span<const Augment> each() const { return views.empty() ? std::span(this, 1) : views; }
  bool any() const { return std::ranges::any_of(each(), &Augment::has_options); }

  // The rest is about its own options.
  bool crops() const { return crop || !pad.empty(); }
  bool warps() const { return !rotate.empty() || scale; }
  bool tilts() const {  // Whether a rotation can leave the plane of H and W.
    const auto turns = [](const Range& range) { return range.low != 0 || range.high != 0; };
    return rotate.size() == 3 && (turns(rotate[1]) || turns(rotate[2]));
  }
  bool resizes() const { return area || aspect; }
  bool jitters() const { return jitter && jitter->any(); }
  bool moves() const { return hflip || vflip || rot90 || dflip || crops() || warps(); }
  bool colors() const { return color && color->any(); }
  bool has_options() const { return moves() || jitters() || colors(); }
};

}  // namespace fastshard
