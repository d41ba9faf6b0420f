#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fastshard/format/array_info.hpp"

namespace fastshard {

// Entries to take from an axis. Negative numbers count from its end.
struct Selection {
  std::vector<std::int64_t> indices;
  bool drop_axis = false;  // With exactly one index.
};

struct Size {
  std::int64_t height = 0;
  std::int64_t width = 0;

  bool operator==(const Size&) const = default;
};

// Two stored channels that are components along increasing row and column.
struct VectorChannels {
  std::int64_t y = 0;
  std::int64_t x = 0;
  bool y_up = false;
};

// One output tensor. The options apply in the order given here, with augmentation after `crop`.
struct Field {
  std::string array = {};  // May be empty if there is only one.
  std::optional<Selection> channels = {};
  std::optional<Selection> steps = {};
  std::optional<Size> crop = {};
  std::vector<VectorChannels> vectors = {};
  std::optional<double> fill_nan = {};
  std::vector<double> mean = {};  // Empty, one for all, or one per output channel.
  std::vector<double> std = {};
  std::optional<DType> dtype = {};
  std::string to_layout = {};
  bool augment = true;
  bool index = false;  // The sample's number as int64, or -1 for a repeat. Takes no other option.
};

struct TensorType {
  DType dtype = DType::int64;
  Shape shape;

  std::int64_t bytes() const { return element_count(shape) * size_of(dtype); }
  bool operator==(const TensorType&) const = default;
};

}  // namespace fastshard
