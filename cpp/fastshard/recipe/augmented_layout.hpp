#pragma once

#include "fastshard/dataset/field_layout.hpp"
#include "fastshard/recipe/draw.hpp"

namespace fastshard {

// Gives the fields' axes their roles in this augmentation, and the random crop's extents. Refuses one that
// does not suit them. Returns how much larger the padded picture is than the crop.
PerRole apply_augment(const Augment& augment, std::span<FieldLayout* const> fields);

}  // namespace fastshard
