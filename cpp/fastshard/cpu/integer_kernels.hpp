// Value transforms of integers, which keep all 64 bits.
#pragma once

#include <array>

#include "fastshard/dataset/transforms.hpp"
#include "fastshard/kernels/kernels.hpp"

namespace fastshard {

// Casts signed integers one by one. Its parameters are doubles: a scale of -1 changes the sign, and a fill
// that is not NaN marks a vector's component, which saturates where other channels wrap.
ConvertKernel find_integer_vectors(DType from, DType to);

class LabelMap {
 public:
  LabelMap(const ValueRules& rules, bool is_unsigned);

  std::int64_t table_bytes() const { return 8 * std::ssize(table_) + 16 * std::ssize(others_); }
  // From int64. To int64, it fills nodata, remaps and clips. To float64, it remaps, and nodata gives NaN.
  static ConvertKernel kernel(DType to, bool only_remaps);
  // One channel's parameters for that kernel. They point to this map.
  std::array<std::int64_t, 4> parameters(std::int64_t fill, std::int64_t low, std::int64_t high) const;

 private:
  template <class To, bool only_remaps>
  static void convert(const ConvertArgs& args);
  std::int64_t search(std::int64_t label) const;

  std::vector<std::int64_t> nodata_;
  bool is_unsigned_;
  // A table serves the labels near 0, and a search any others.
  std::int64_t first_ = 0;
  std::vector<std::int64_t> table_;
  std::vector<std::pair<std::int64_t, std::int64_t>> others_;
};

}  // namespace fastshard
