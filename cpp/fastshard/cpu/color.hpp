#pragma once

#include "fastshard/kernels/kernels.hpp"
#include "fastshard/recipe/recipe.hpp"

namespace fastshard {

// Colours and normalises one frame of the `values`, in place.
void color_frame(const Recipe::Coloring& coloring, const Draw& draw, std::int64_t frame, float* values,
                 const Kernels& kernels);

}  // namespace fastshard
