#pragma once

#include "fastshard/recipe/varying_crop.hpp"

namespace fastshard {

class WarpFit;

// How the fields of one view draw.
struct ViewRule {
  // For a draw of the `rule`.
  void fit_to_scene(const Scenes& scenes, Draw& draw) const {
    if (crop.any()) crop.redraw(scenes, rule, draw);
    if (draw.warped && fit) fit_warp(draw);
  }
  void fit_warp(Draw& draw) const;

  DrawRule rule;
  VaryingCrop crop = {};
  std::shared_ptr<const WarpFit> fit = {};  // Null unless warps meet Focus or Avoid.
};

// One for each view, whose fields among the dataset's `outputs` it prepares for their augmentation. Without
// any, views do not differ, and all fields are moved into the first.
std::vector<ViewRule> view_rules(const Dataset& dataset, const Augment& augment, std::span<Output> outputs);

}  // namespace fastshard
