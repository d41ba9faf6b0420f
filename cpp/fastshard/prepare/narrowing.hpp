#pragma once

#include "fastshard/prepare/coverage.hpp"

namespace fastshard {

// Of windows that overlap, most add only their last steps. This gives the view's datasets laid end to end,
// with fields that take just those, or nothing if that would save little.
std::optional<View> narrowed(const Coverage& coverage);

// Whether a field that takes those steps shows all of the portion.
bool holds(std::span<const Interval> steps, const Portion& portion);

}  // namespace fastshard
