#pragma once

#include "fastshard/prepare/coverage.hpp"

namespace fastshard {

// Of windows that overlap, most add only their last steps. This gives the collection's datasets laid end to
// end, with fields that take just those, or nothing if that would save little.
std::optional<Collection> narrowed(const Coverage& coverage);

// Whether a field that takes those steps shows all of the contribution.
bool holds(std::span<const Interval> steps, const Contribution& contribution);

}  // namespace fastshard
