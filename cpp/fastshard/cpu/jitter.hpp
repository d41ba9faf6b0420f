// nnU-Net's changes of intensity, on a sample that is already normalised.
#pragma once

#include "fastshard/cpu/resizer.hpp"
#include "fastshard/kernels/value_kernels.hpp"

namespace fastshard {

// Holds one thread's scratch memory.
class Jitterer {
 public:
  // Changes one channel in place: `planes` dense arrays of `size`. Statistics are those of its finite values.
  void apply(const JitterOf<double>& amounts, std::uint64_t noise_key, float* values, std::int64_t planes,
             const Triple& size, const Kernels& kernels);

 private:
  void blur(double sigma, float* plane, const Triple& size);
  void blur_slice(const float* slice, const Triple& size, float* target);
  void coarsen(double share, float* plane, const Triple& size);

  const ResampleKernels* kernels_ = nullptr;
  std::vector<float> weights_;
  std::vector<const std::byte*> rows_;
  std::vector<std::int64_t> indices_[3];
  Workspace row_, slice_, slices_;
  Resizer resizer_;
};

}  // namespace fastshard
