#include "fastshard/dataset/positions.hpp"

#include "fastshard/dataset/field_values.hpp"

namespace fastshard {

void check_positions(const FieldLayout& field) {
  if (!is_integral(field.stored))
    refuse(field.label, ": Positions needs integer tokens, and the array holds ", name_of(field.stored), '.');
  if (field.axes.size() != 1) {
    refuse(field.label,
           ": Positions needs a window of single tokens, or rows of one axis and no window, and the ",
           "rows have the shape ", field.row_shape, ". Check window.");
  }
  if (field.drawn_steps) refuse(field.label, ": Positions takes fixed steps. Give a slice or a list.");
  const std::int64_t after = field.positions_after.value_or(0);
  if (field.stored != DType::int64 && !holds(field.stored, static_cast<double>(after))) {
    refuse(field.label, ": after=", after, " is no value of the stored type, ", name_of(field.stored),
           ". Check the token, and raw_dtype.");
  }
}

FieldLayout tokens_of(FieldLayout field) {
  Axis& axis = field.axes[0];
  if (!axis.indices.empty()) axis.extent = std::ranges::max(std::exchange(axis.indices, {})) + 1;
  axis.dropped = false;
  field.positions_after.reset();
  return field;
}

void count_positions(std::span<std::int64_t> tokens, std::int64_t after) {
  std::int64_t position = 0;
#pragma GCC unroll 4
  for (std::int64_t& each : tokens) position = std::exchange(each, position) == after ? 0 : position + 1;
}

}  // namespace fastshard
