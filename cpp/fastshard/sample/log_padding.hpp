#pragma once

#include "fastshard/sample/draw.hpp"
#include "fastshard/sample/field_layout.hpp"

namespace fastshard {

// Refuses padding that some sample can reach, and that the field's logarithm makes infinite. The field has
// its roles in the augmentation. `cutter` is null without patches.
void check_log_padding(const FieldLayout& field, const Augment& augment, const Cutter* cutter);

}  // namespace fastshard
