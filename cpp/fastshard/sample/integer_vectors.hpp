#pragma once

#include "fastshard/kernels/kernels.hpp"

namespace fastshard {

// Whether a field with vectors needs the kernel below. The others treat all channels alike and change
// sign by way of a double, which is right only where no value wraps or loses digits.
bool needs_integer_vectors(DType from, DType to);

// Casts signed integers one by one. Its parameters are doubles: a scale of -1 changes the sign, and a fill
// that is not NaN marks a vector's component, which saturates where other channels wrap.
ConvertKernel find_integer_vectors(DType from, DType to);

}  // namespace fastshard
