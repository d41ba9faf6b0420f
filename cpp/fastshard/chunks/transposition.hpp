#pragma once

#include "fastshard/chunks/copy_box.hpp"

namespace fastshard::chunks {

// Copies a plane whose `rows` lie side by side in the source, and its `columns` in the target, either way
// round, in squares that fit the registers. False, and nothing is done, for any other plane, or one that is
// too small.
bool transpose_plane(const std::byte* from, std::byte* to, CopyAxis rows, CopyAxis columns,
                     std::int64_t size);

}  // namespace fastshard::chunks
