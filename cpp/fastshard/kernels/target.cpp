// Compiled once per instruction set. FASTSHARD_TARGET is its name and FASTSHARD_TABLE the symbol to define.
#include "fastshard/kernels/convert.hpp"
#include "fastshard/kernels/deinterleave.hpp"
#include "fastshard/kernels/gather.hpp"

namespace fastshard {

extern constinit const Kernels FASTSHARD_TABLE{
    FASTSHARD_TARGET, copy_kernel,   find_normalise,  find_deinterleave, find_turn,
    find_wrap,        find_saturate, gather_rows<>,   find_reverse,      find_transpose,
    shuffle_kernel,   find_pick,     finish_streaming};

}  // namespace fastshard
