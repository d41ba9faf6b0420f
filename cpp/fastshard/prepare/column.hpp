#pragma once

#include "fastshard/prepare/coverage.hpp"
#include "fastshard/prepare/joint_mask.hpp"

namespace fastshard {

// One field of a batch as floats or doubles, on its way to being summed.
class Column {
 public:
  // Floats and doubles stay where they are, and may be changed there. The type is always the same.
  void load(std::byte* data, DType dtype, std::int64_t samples, std::int64_t values_per_sample);
  Reals samples(std::int64_t first, std::int64_t count) const;
  // Adds what counts of a sample to the stretches.
  void keep(std::int64_t sample, const Footprint& footprint, const Contribution& contribution);

  // Shaped (any, channels, inner). Whole samples stay in place, so a batch of them is one stretch.
  struct Stretch {
    bool gathered;
    std::int64_t start;
    std::int64_t size;
    std::int64_t inner;
  };
  void add(const Stretch& stretch);
  const std::vector<Stretch>& stretches() const { return stretches_; }
  Reals reals_of(const Stretch& stretch);

 private:
  template <class T>
  struct Buffers {
    std::vector<T> wide;
    std::vector<T> gathered;
  };

  template <class T>
  std::span<T> gathered_beside(std::span<T> values);

  std::tuple<Buffers<float>, Buffers<double>> buffers_;
  std::optional<Conversion> widening_;
  Reals values_;
  std::int64_t per_sample_ = 0;
  std::int64_t gathered_ = 0;
  std::vector<Stretch> stretches_;
};

}  // namespace fastshard
