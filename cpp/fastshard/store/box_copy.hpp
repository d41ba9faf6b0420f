#pragma once

#include "fastshard/store/box.hpp"

namespace fastshard {

// The strides of a box's elements alone, in C order. `strides` has room for each axis.
void fill_dense_strides(const Box& box, std::int64_t* strides);
// Copies a box's elements into that order and this machine's byte order. It owns nothing meanwhile.
void copy_dense(const Box& box, const BoxView& view, std::byte* target);

}  // namespace fastshard
