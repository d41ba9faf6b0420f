#pragma once

#include "fastshard/recipe/draw.hpp"

namespace fastshard {

// The random crop of pictures whose size differs from sample to sample.
class VaryingCrop {
 public:
  VaryingCrop() = default;
  // Refuses fields that differ in size within a sample, since one crop serves them all.
  VaryingCrop(const Scenes& scenes, std::span<FieldLayout* const> fields);

  bool any() const { return !leads_.empty(); }
  // Draws crop and window again, as a dataset of only this sample's size would.
  void redraw(const Scenes& scenes, const DrawRule& rule, Draw& draw) const;

 private:
  struct Lead {
    const FieldLayout* field;
    const Axis* axis;
  };
  static void check_alike(const Scenes& scenes, const Lead& first, const Lead& second);

  std::vector<Lead> leads_;  // One for each role that varies, or on a grid all its fields.
};

}  // namespace fastshard
