#pragma once

#include "fastshard/sample/field.hpp"
#include "fastshard/storage/shard_set.hpp"

namespace fastshard {

// An axis of the output, and where its entries lie in a stored sample.
struct Axis {
  char name = '?';
  std::int64_t extent = 1;
  std::int64_t stride = 0;          // In bytes.
  std::vector<std::int64_t> picks;  // Stored indices; empty for 0, 1, 2, ...
  bool dropped = false;             // Of extent 1, and absent from the output's shape.

  std::int64_t offset(std::int64_t entry) const { return stride * (picks.empty() ? entry : picks[entry]); }
};

// out = ((in is NaN ? fill : in) - mean) * scale
struct Scaling {
  double mean = 0;
  double scale = 1;
  std::optional<double> fill;
  bool saturates = false;  // Set for vector components, in integer fields whose other channels would wrap.

  bool operator==(const Scaling&) const = default;
};

// A field, checked against its array and described by strides into a sample in C order.
struct FieldLayout {
  FieldLayout(const Field& field, const Array& array, const std::string& layout, std::int64_t window,
              std::string label);

  const Axis* find(char name) const;
  bool is_picture() const { return find('H') != nullptr; }
  Size picture() const { return {find('H')->extent, find('W')->extent}; }
  TensorType type() const;
  std::string axis_names() const;  // Of the output.

  std::string label;  // How messages name it.
  Shape row_shape;
  bool layout_given;
  bool augment;
  DType stored;
  DType output = DType::float32;
  std::int64_t offset = 0;
  std::vector<Axis> axes;        // In output order.
  std::vector<Scaling> scaling;  // One, or one per entry of the axis C.
  std::vector<VectorChannels> vectors;
};

}  // namespace fastshard
