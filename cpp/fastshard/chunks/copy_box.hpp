#pragma once

#include "fastshard/chunks/description.hpp"

namespace fastshard::chunks {

struct CopyAxis {
  std::int64_t extent;
  std::int64_t from;  // Strides, in bytes. 0 repeats an element.
  std::int64_t to;
};

// Copies between any two layouts. The target's fastest axis comes last. It rearranges `axes`.
void copy_box(const std::byte* from, std::byte* to, std::span<CopyAxis> axes, std::int64_t item_size);

}  // namespace fastshard::chunks
