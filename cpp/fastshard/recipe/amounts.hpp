// The draws of warps, resized crops and jitter. Saved states depend on these values, so they may never
// change.
#pragma once

#include "fastshard/recipe/draw.hpp"
#include "fastshard/recipe/mapping.hpp"

namespace fastshard {

// Refuses ranges that make no sense, and those beyond the limits.
void check_ranges(const Augment& augment);

// The rows and columns of a picture that a resized crop takes.
struct Window {
  std::int64_t top;
  std::int64_t left;
  std::int64_t height;
  std::int64_t width;
};

Warp draw_warp(const Augment& augment, const Draw& draw);
Window draw_window(const Augment& augment, const Draw& draw, std::int64_t height, std::int64_t width);
JitterOf<double> draw_jitter(const Jitter& jitter, const Draw& draw);

}  // namespace fastshard
