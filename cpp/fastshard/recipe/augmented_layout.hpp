#pragma once

#include "fastshard/dataset/field_layout.hpp"
#include "fastshard/recipe/draw.hpp"

namespace fastshard {

// These two refuse an augmentation that does not suit the fields. The first gives their axes their roles in
// it, for all the views that it serves.
void assign_augment(const Augment& augment, std::span<FieldLayout* const> fields);
// The second gives those of one view the random crop's extents. It returns how much larger the padded picture
// is than the crop.
PerRole apply_augment(const Augment& augment, std::span<FieldLayout* const> fields);

}  // namespace fastshard
