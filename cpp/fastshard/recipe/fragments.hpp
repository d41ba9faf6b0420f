// A stacked field is made in fragments, each a run of its output's bytes. Most are a plain field of one
// array, which goes straight to its place in the batch. The others' channels are first copied together.
#pragma once

#include "fastshard/dataset/augment.hpp"
#include "fastshard/dataset/field_layout.hpp"
#include "fastshard/dataset/stack.hpp"

namespace fastshard {

// In the order of the output. A field that is no stack is its own only fragment.
std::vector<FieldLayout> fragments_of(const FieldLayout& field, const Augment& augment);

// A stacked field as a field of one member, for those of the stack's `channels` that it holds.
FieldLayout member_layout(FieldLayout field, const Stack::Member& member, const Shape& channels);

}  // namespace fastshard
