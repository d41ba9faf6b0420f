#pragma once

#include "fastshard/dataset/field_layout.hpp"
#include "fastshard/recipe/draw.hpp"

namespace fastshard {

// Refuses padding that some sample can reach, and that the field's logarithm makes infinite. The field has
// its roles in the augmentation. `cutter` is null without patches.
void check_log_padding(const FieldLayout& field, const Augment& augment, const Cutter* cutter);

}  // namespace fastshard
