// nnU-Net's changes of intensity, on a sample that is already normalised.
#pragma once

#include "fastshard/base/crew.hpp"
#include "fastshard/cpu/resizer.hpp"
#include "fastshard/kernels/value_kernels.hpp"

namespace fastshard {

// Holds one thread's scratch memory.
class Jitterer {
 public:
  // Changes one channel in place: `planes` dense arrays of `size`. Statistics are those of its finite values.
  // A crew needs `spare_bytes` of its memory.
  void apply(const JitterOf<double>& amounts, std::uint64_t noise_key, float* values, std::int64_t planes,
             const Triple& size, const Kernels& kernels, Crew::Seat& seat, std::byte* spare = nullptr);
  static std::int64_t spare_bytes(std::int64_t filtered_values) {
    return 2 * cache_line + 4 * filtered_values;
  }

 private:
  struct Channel;

  void blur(double sigma, const Channel& channel);
  void blur_plane(const float* plane, const Triple& size, Portion portion, float* target);
  void blur_rows(const float* slice, const Triple& size, Portion portion, float* target);
  void coarsen(double share, const Channel& channel);

  const ResampleKernels* kernels_ = nullptr;
  std::vector<float> weights_;
  std::vector<const std::byte*> rows_;
  std::vector<std::int64_t> indices_[3];
  Workspace row_, slice_, slices_;
  Resizer resizer_;
};

}  // namespace fastshard
