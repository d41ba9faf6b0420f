#pragma once

#include "fastshard/dataset/field_layout.hpp"

namespace fastshard {

// An axis of what a random crop is taken from, in the pixels that the crop counts in.
class CountedPicture {
 public:
  CountedPicture() = default;
  CountedPicture(const Axis& axis, const Axis::Sized& own, Ratio ratio)
      : extent_(static_cast<double>(own.picture_extent) / ratio.value()) {
    if (!axis.on_grid.counts_crops()) return;
    pixel_ = 1 / axis.on_grid.ratio.value();
    start_ = static_cast<double>(own.stored.start) * pixel_;
  }

  // The last of a coarser array's pixels may stick out, or be missing.
  bool goes_with(const CountedPicture& other) const {
    constexpr double rounding = 1e-6;
    const double room =
        pixel_ == other.pixel_ || pixel_ * other.pixel_ == 0 ? 0 : std::max(pixel_, other.pixel_);
    return std::abs(extent_ - other.extent_) < room + rounding &&
           (pixel_ == 0 || other.pixel_ == 0 || std::abs(start_ - other.start_) < rounding);
  }

 private:
  double extent_ = 0;
  double start_ = 0;
  double pixel_ = 0;  // Its array's, or 0 off the grid.
};

}  // namespace fastshard
