#pragma once

#include "fastshard/sample/field_layout.hpp"

namespace fastshard {

// Checks a field's options for values, and sets the layout's types, scaling, rules and way of resampling.
// Its channels must have been selected.
void resolve_values(const Field& field, FieldLayout& layout);

}  // namespace fastshard
