#pragma once

#include "fastshard/kernels/kernels.hpp"

namespace fastshard {

// Casts signed integers one by one. Its parameters are doubles: a scale of -1 changes the sign, and a fill
// that is not NaN marks a vector's component, which saturates where other channels wrap.
ConvertKernel find_integer_vectors(DType from, DType to);

}  // namespace fastshard
