#pragma once

#include "fastshard/dataset/field_layout.hpp"
#include "fastshard/recipe/draw.hpp"
#include "fastshard/recipe/mapping.hpp"
#include "fastshard/store/box.hpp"

namespace fastshard {

// The part of [0, extent) that stands for the indices from `first` up to `end`. Never empty.
Interval covering(std::int64_t first, std::int64_t end, std::int64_t extent, Padding::Mode mode);

// Where a draw puts a field that is resampled. It works on the axes z, y and x of the field's grid.
class Geometry {
 public:
  Geometry(const FieldLayout& field, const Augment& augment);

  // What a draw makes of it in one scene.
  struct Placed {
    Mapping mapping;                // In indices of the scene.
    std::array<Interval, 3> scene;  // In stored indices. What lies outside is padding.
  };
  Placed place(const Draw& draw, const Segment& segment) const;
  // The stored indices that resampling reads, padding included. Never empty.
  std::array<Interval, 3> needed(const Draw& draw, const Segment& segment) const;
  // The most that `needed` can be along an axis.
  std::int64_t largest(int axis, const Array& array) const;
  // The most pixels of the resized picture along an axis that one along another can turn into.
  double stretch(int axis, int along) const;

  Resample resample() const { return resample_; }
  Padding::Mode mode() const { return mode_; }
  int cut_axis(int axis) const {
    const std::optional<Axis>& found = axes_[axis];
    return found ? found->cut : -1;
  }
  bool is_augmented(int axis) const {
    const std::optional<Axis>& found = axes_[axis];
    return found && found->role >= 0;
  }
  int stored_axis(int axis) const {
    const std::optional<Axis>& found = axes_[axis];
    return found ? found->stored : -1;
  }
  // Under one augmentation, equal ones read the same.
  bool operator==(const Geometry& other) const;

 private:
  std::int64_t picture_extent(int axis) const;  // After the field's resize, and before the random crop.
  double shrink(int axis) const;

  std::array<std::optional<Axis>, 3> axes_;
  Augment augment_;  // Empty for a field that is exempt.
  Resample resample_;
  Padding::Mode mode_;
  std::shared_ptr<const Space> space_;
};

}  // namespace fastshard
