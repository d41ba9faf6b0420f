// Views of a sample read boxes that overlap. A cover has their store read and decode those once.
#pragma once

#include "fastshard/recipe/regions.hpp"

namespace fastshard {

// Appends covers for the inputs that are likely to gain from one.
void add_covers(std::vector<Input>& inputs);

// Places a cover around its parts. `boxes` has one for each input, or null if the sample does not need it.
// False if they are better read apart.
bool place_cover(const Input& cover, std::span<const Box* const> boxes, Box& box);

// Of a part's box, within the view of its cover's.
BoxView view_within(const BoxView& view, const Box& cover, const Box& part);

}  // namespace fastshard
