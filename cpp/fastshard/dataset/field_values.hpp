#pragma once

#include "fastshard/dataset/field_layout.hpp"

namespace fastshard {

// Whether an integer type has that value. Other types hold any.
bool holds(DType type, double value);
double remapped(const ValueRules& rules, double value);
// The nearest value of a floating type, or nothing if that would overflow. Other types leave it.
std::optional<double> rounded_to(DType type, double value);

// Checks a field's options for values, and sets the layout's types, scaling, rules and way of resampling.
// Its channels must have been selected.
void resolve_values(const Field& field, FieldLayout& layout);

}  // namespace fastshard
