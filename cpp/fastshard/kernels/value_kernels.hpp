// Kernels that change values and leave them in place: a field's value transforms, and jitter.
// They have a table of their own, so that the slow build of the conversions does not grow.
#pragma once

#include "fastshard/dataset/color_step.hpp"
#include "fastshard/kernels/kernels.hpp"

namespace fastshard {

// The entries of a transform kernel's parameters, which lie `spacing` apart as those of a normalising one:
// out = (clamp(factor * log(in is NaN or nodata ? fill : in), low, high) - mean) * scale.
enum TransformEntry : std::uint8_t {
  mean_entry,
  scale_entry,
  fill_entry,
  low_entry,
  high_entry,
  factor_entry,
  nodata_count_entry,
  first_nodata_entry,
};

enum class LogKind : std::uint8_t { none, plain, symmetric };  // The last is sign(x) log(1 + |x|).

// Of the finite values. Sums are taken about `origin`, which keeps the digits of a small variance.
struct Summary {
  float origin = 0;
  float lowest = __builtin_inff();
  float highest = -__builtin_inff();
  double count = 0;
  double sum = 0;
  double squares = 0;
};

// out = clamp((in - centre) * factor + offset, low, high)
struct Rescaling {
  float centre = 0;
  float factor = 1;
  float offset = 0;
  float low = -__builtin_inff();
  float high = __builtin_inff();
};

// Of the pixels that hold no NaN, in `grey_units`.
struct GreySum {
  std::int64_t units = 0;
  std::int64_t pixels = 0;
};

// Steps for each pixel of three planes. The results are summed up, or else normalised.
struct ColorPass {
  float* planes[3];
  std::int64_t pixels;
  const ColorStep* steps;
  std::int64_t count;
  float mean_grey;  // For a step of contrast.
  GreySum* sum;
  float mean[3];
  float scale[3];
};

// One instruction set's kernels. All give the same bits.
struct ValueKernels {
  // From float32 to float32, or float64 to float64.
  ConvertKernel (*transform)(DType type, LogKind log, bool per_column);
  ConvertKernel (*turn)(ConvertKernel upright);  // As that of `Kernels`.
  ConvertKernel round;                           // From float32 to int32, halves to even.

  void (*summarise)(const float* values, std::int64_t count, Summary& summary);
  void (*rescale)(float* values, std::int64_t count, const Rescaling& rescaling);
  // out = ((in - low) / range) ^ exponent, for finite values from low to low + range. Others stay.
  void (*raise)(float* values, std::int64_t count, float low, float range, float exponent);
  // `first` is the place of the first value in its channel, and a multiple of 32.
  void (*add_noise)(float* values, std::int64_t first, std::int64_t count, float deviation,
                    std::uint64_t key);
  void (*recolor)(const ColorPass& pass);
};

// Those for the instruction set of `kernels`.
const ValueKernels& value_kernels(const Kernels& kernels);

}  // namespace fastshard
