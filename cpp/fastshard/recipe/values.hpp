// What is done to each value, and in which type. Every rule of precision is here. Batches depend on them to
// the bit, so they may never change.
#pragma once

#include "fastshard/dataset/field_layout.hpp"

namespace fastshard {

struct Values {
  enum class Kind : std::uint8_t {
    copy,
    truth,       // Any byte but 0 gives 1. Pillow's masks hold 255.
    round,       // To the nearest int32, halves to even.
    wrap,        // Between integers, as NumPy casts.
    negate,      // The same, but a negative scale changes the sign, and a channel may saturate.
    normalise,   // Fill, mean and scale, and rounding to a floating type by way of float32.
    saturate,    // Fill, mean and scale, and cutting to an integer type. NaN is refused, or gives 0.
    map_labels,  // Of 64-bit integers: nodata, fill, remap and clip. To float64: remap, with NaN for nodata.
    transform,   // Nodata, fill, log, clip, mean and scale.
  };
  struct Op {
    Kind kind;
    DType from;
    DType to;
    DType working;                         // Of its arithmetic, and of the numbers below.
    std::vector<Scaling> channels = {{}};  // One for all, or one for each.
    ValueRules rules = {};
  };

  DType to() const { return ops.empty() ? from : ops.back().to; }

  DType from;
  std::vector<Op> ops = {};
};

// It has at least one op.
Values values_of(DType from, DType to, std::vector<Scaling> scaling = {{}}, ValueRules rules = {});

// From a member's type to its stack's. No op if they are the same.
Values member_values(const FieldLayout& stack, DType member);
// Whether reading a member as a field of its own gives the bits that the stack would.
bool converts_alike(const FieldLayout& stack, DType member);
// The type of a box that overhangs: one that holds both the stored values and the padding.
DType padded_type_of(const FieldLayout& field);

struct Resampling {
  Resample how;
  // For all channels or for each, what replaces NaN and `nodata` before blending. Empty if nothing does.
  std::vector<float> fills;
  std::vector<double> nodata;
  Values values;  // Afterwards, from the type that it works in.
};
Resampling resampling_of(const FieldLayout& field);

}  // namespace fastshard
