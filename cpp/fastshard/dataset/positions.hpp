// A field of positions reads tokens as any field does, and then counts along them.
#pragma once

#include "fastshard/dataset/field_layout.hpp"

namespace fastshard {

// Refuses what is not one run of tokens, or cannot hold the token that ends a document.
void check_positions(const FieldLayout& field);

// The tokens that a field's positions depend on: from the window's start to its last step.
FieldLayout tokens_of(FieldLayout field);

// Replaces each token by its position.
void count_positions(std::span<std::int64_t> tokens, std::int64_t after);

}  // namespace fastshard
