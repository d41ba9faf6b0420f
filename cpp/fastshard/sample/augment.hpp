#pragma once

#include "fastshard/sample/field.hpp"

namespace fastshard {

// As FASTSHARD_FIELD_OPTIONS.
#define FASTSHARD_AUGMENT_OPTIONS(OPTION) \
  OPTION(bool, hflip, false)              \
  OPTION(bool, vflip, false)              \
  OPTION(bool, rot90, false)              \
  OPTION(std::optional<Size>, crop, {})   \
  OPTION(bool, dflip, false)              \
  OPTION(std::vector<std::int64_t>, pad, {}) /* Before the crop: one for all its axes, or one for each. */

struct Augment {
  FASTSHARD_AUGMENT_OPTIONS(FASTSHARD_DECLARE_OPTION)

  bool crops() const { return crop || !pad.empty(); }
  bool any() const { return hflip || vflip || rot90 || dflip || crops(); }
};

}  // namespace fastshard
