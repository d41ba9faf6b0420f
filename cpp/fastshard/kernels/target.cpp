// Compiled once per instruction set. FASTSHARD_TARGET is its name and FASTSHARD_TABLE the symbol to define.
#include "fastshard/kernels/convert.hpp"
#include "fastshard/kernels/deinterleave.hpp"
#include "fastshard/kernels/gather.hpp"

namespace fastshard {
namespace {

void scramble(const Feistel& network, std::int64_t* values, std::int64_t count) {
  // Only AVX-512 multiplies 64-bit lanes.
  using Bits = std::conditional_t<vector_bytes == 64, Vector<std::uint64_t>, std::uint64_t>;
  network.scramble_all<Bits>(values, count);
}

}  // namespace

extern constinit const Kernels FASTSHARD_TABLE{
    FASTSHARD_TARGET, copy_kernel,     find_normalise,   find_deinterleave, find_turn,
    find_wrap,        find_saturate,   gather_rows<>,    find_reverse,      find_transpose,
    shuffle_kernel,   find_by_element, finish_streaming, collect_rows<>,    scramble};

}  // namespace fastshard
