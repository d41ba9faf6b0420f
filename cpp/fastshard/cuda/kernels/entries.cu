// All that is compiled only for the GPU.
#include "fastshard/cuda/kernels/all.hpp"

#define FASTSHARD_ENTRY(name)                                                              \
  extern "C" __global__ void __launch_bounds__(fastshard::cuda::block_threads, 2)          \
      fastshard_##name(const fastshard::cuda::Launch launch) {                             \
    fastshard::cuda::run_thread<fastshard::cuda::name>(                                    \
        launch, std::uint64_t{blockIdx.x} * fastshard::cuda::block_threads + threadIdx.x); \
  }

FASTSHARD_CUDA_KERNELS(FASTSHARD_ENTRY)
