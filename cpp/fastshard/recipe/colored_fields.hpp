#pragma once

#include "fastshard/dataset/augment.hpp"
#include "fastshard/dataset/field_layout.hpp"

namespace fastshard {

// Gives the fields that take the augmentation's Color their `black_and_white`, and refuses if it is unclear
// which do, or what those values are. The fields have their roles.
void assign_color(const Augment& augment, std::span<FieldLayout* const> fields);

}  // namespace fastshard
