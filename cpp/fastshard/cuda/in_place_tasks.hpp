// The tasks of a recipe's fourth step, which change a dense array in scratch memory.
#pragma once

#include "fastshard/cuda/draft.hpp"

namespace fastshard::cuda {

void add_coloring(Draft& draft, const Recipe::Coloring& coloring, const Draw& draw, const Spot& values);
// Returns where the values are afterwards.
Spot add_jitter(Draft& draft, const Recipe::Jittering& shape, const Draw& draw, std::size_t output,
                Spot values);
void add_counting(Draft& draft, std::int64_t token, std::int64_t count, const Spot& tokens);

}  // namespace fastshard::cuda
