#pragma once

#include "fastshard/recipe/axis_map.hpp"

namespace fastshard {

// The part of [0, extent) that stands for the indices from `first` up to `end`. Never empty.
Interval covering(std::int64_t first, std::int64_t end, std::int64_t extent, Padding::Mode mode);

// What a draw makes of a resampled field in one scene.
struct Placed {
  Mapping mapping;                // In indices of the scene.
  std::array<Interval, 3> scene;  // In stored indices. What lies outside is padding.
};

// Where a draw puts a field that is resampled. It works on the axes z, y and x of the field's grid.
class Geometry {
 public:
  Geometry(const FieldLayout& field, const Augment& augment);

  // These two ask the box only what it is a part of.
  Placed place(const Draw& draw, const Box& box) const;
  // As if the field's array had the pixels of the scenes' grid, in which Focus and Avoid count.
  Placed place_on_grid(const Draw& draw, const Box& box) const { return place(axes_, draw, box, true); }
  // The stored indices that resampling reads, padding included. Never empty.
  std::array<Interval, 3> needed(const Draw& draw, const Box& box) const;
  // The most that `needed` can be along an axis.
  std::int64_t largest(int axis, const Array& array, const Augment& augment) const;
  // The most pixels of the resized picture along an axis that one along another can turn into.
  double stretch(int axis, int along) const;

  Resample resample() const { return resample_; }
  Padding::Mode mode() const { return mode_; }
  int cut_axis(int axis) const { return axes_[axis].cut; }
  bool is_augmented(int axis) const { return axes_[axis].role >= 0; }
  int stored_axis(int axis) const { return axes_[axis].grid >= 0 ? axes_[axis].stored : -1; }
  // Under one augmentation, equal ones read the same.
  bool operator==(const Geometry& other) const;

 private:
  Placed place(const std::array<Axis, 3>& axes, const Draw& draw, const Box& box, bool on_grid = false) const;

  std::array<Axis, 3> axes_;  // Of extent 1, and off the grid, where the field has none.
  bool varies_;
  bool augmented_;
  bool windowed_;  // Whether it shows the draw's window.
  bool tilts_;
  Resample resample_;
  Padding::Mode mode_;
  std::shared_ptr<const Space> space_;
};

}  // namespace fastshard
