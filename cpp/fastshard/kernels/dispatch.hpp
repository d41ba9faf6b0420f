#pragma once

#include <vector>

#include "fastshard/kernels/kernels.hpp"

namespace fastshard {

// The instruction sets that this CPU runs, best first.
std::vector<const Kernels*> supported_kernels();

// The best one, or the one that FASTSHARD_ISA names.
const Kernels& select_kernels();

}  // namespace fastshard
