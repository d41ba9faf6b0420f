// Makes a warped patch keep what Focus and Avoid promise. A draw that already does stays as it is.
//
// The warp's centre moves as little as brings the focused element in. What Avoid forbids is tried again:
// a random patch first at places nearby, and then any patch with another crop and warp. The last resort is
// no warp, since the patch itself is allowed. Saved states depend on these draws, so they may never change.
#pragma once

#include <mutex>

#include "fastshard/base/process.hpp"
#include "fastshard/dataset/scenes.hpp"
#include "fastshard/recipe/avoided.hpp"

namespace fastshard {

class WarpFit {
 public:
  // Null if there is nothing to keep. The fields have their roles in the augmentation.
  static std::shared_ptr<const WarpFit> find(const Scenes& scenes, const DrawRule& rule,
                                             std::span<FieldLayout* const> fields);

  // A pure function, for a draw that has a warp.
  Draw operator()(const Draw& draw) const;

 private:
  // Stands for the fields that show the same of a scene.
  struct Shown {
    Geometry geometry;
    const Array* array;
    std::vector<bool> blends;  // For each Avoid.
  };
  // How the focused element fares in a draw.
  struct Hold {
    bool inside;
    bool delivered;  // A label can also fall between the outputs.
    Lengths miss;    // From the nearest output to it.
  };
  // A sample is drawn for reading ahead, for prefetching and by each thread that makes a portion of it.
  struct Recent {
    std::mutex mutex;
    std::vector<std::optional<Draw>> draws = std::vector<std::optional<Draw>>(1024);
  };

  WarpFit(const Scenes& scenes, const DrawRule& rule, std::span<const FieldLayout* const> fields);
  Placed place(const Shown& shown, const Draw& draw) const;
  Hold hold(const Shown& shown, const Draw& draw, const PerCut& element) const;
  Draw holding(Draw draw, const std::optional<PerCut>& element) const;
  bool is_allowed(const Draw& draw) const;
  Draw redrawn(Draw draw, int retry) const;
  Draw shifted(Draw draw, int attempt) const;
  Draw allowed(const Draw& draw, const std::optional<PerCut>& element) const;
  Draw unwarped(Draw draw, const std::optional<PerCut>& element) const;

  const Scenes& scenes_;
  DrawRule rule_;
  std::shared_ptr<const std::vector<Avoided>> avoided_;
  Margins margins_{};
  std::vector<Shown> shown_;
  std::optional<Shown> focus_;  // The field that must hold the element.
  bool focus_is_label_ = false;
  // Along these axes of that label, only the centre of the grid's pixel is known to show it.
  std::vector<Axis> between_pixels_;
  mutable PerProcess<Recent> recent_;
};

}  // namespace fastshard
