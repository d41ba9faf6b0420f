#pragma once

#include "fastshard/dataset/field_layout.hpp"

namespace fastshard {

// One tensor of a sample.
struct Output {
  Info info = Info::none;
  std::optional<FieldLayout> layout = {};  // For stored data.
  TensorType type = {};
  std::optional<FieldLayout> blended = {};  // That of Field::blended.
  std::size_t model = 0;                    // The output that an Info from `shape` on describes,
  bool names_model = false;                 // and whether it has named that one's array.
  int view = 0;
};

// The output whose axes Info::matrix describes in that view. Refuses if there is none.
const Output& matrix_model(std::span<const Output> outputs, int view);

// The extents that an output has in each sample.
class OutputShape {
 public:
  OutputShape(const Scenes& scenes, std::span<const Output> outputs, std::size_t number);

  const TensorType& type() const { return type_; }
  const std::vector<Axis>& axes() const { return axes_; }  // Empty for an Info of a fixed shape.
  std::uint64_t open() const { return type_.open; }        // A bit for each axis that is.
  const std::string& label() const { return label_; }
  std::int64_t typical_bytes() const;
  std::int64_t counted() const { return counted_; }  // By Info::offsets and longest, where no axis is open.

  // `piece` is as a Draw's.
  std::int64_t extent(std::size_t axis, std::int64_t scene, std::int64_t piece = 0) const {
    if (!type_.varies(axis)) return type_.shape[axis];
    if (piece > 0) return piece;
    const Axis& own = axes_[axis];
    return own
        .sized(own.stored == 0 ? Varying::Wholes{boundaries_->rows(scene).extent}
                               : own.wholes_in(*scenes_, *array_, scene))
        .extent;
  }
  Shape of(std::int64_t scene) const;
  void prefetch(std::int64_t scene) const {
    if (boundaries_ != nullptr) boundaries_->prefetch(scene);
  }
  std::string describe(std::int64_t scene) const { return scenes_->describe(*array_, scene); }

 private:
  void take_axes(const FieldLayout& field);
  void keep_lengthwise_axes(Info info, bool named);

  const Scenes* scenes_;
  const Array* array_;
  const Boundaries* boundaries_ = nullptr;  // If it runs along whole sequences.
  std::string label_;
  TensorType type_;
  std::vector<Axis> axes_;
  std::int64_t counted_ = 0;
};

// Refuses samples that are too short for their fields, or that the members of a stack disagree on.
std::vector<OutputShape> shapes_of(const Scenes& scenes, std::span<const Output> outputs);

// Puts the true extents of its pictures, if it has any, in place of the limits.
void measure_pictures(FieldLayout& field);

// The layout of one sample.
FieldLayout sized_for(FieldLayout field, const Scenes& scenes, std::int64_t scene);

}  // namespace fastshard
