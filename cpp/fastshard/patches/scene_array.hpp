#pragma once

#include "fastshard/dataset/scenes.hpp"

namespace fastshard {

// Any array of the source, for looking at its values outside a loader. Thread-safe.
class SceneArray {
 public:
  SceneArray(const Scenes& scenes, const std::string& name, std::string_view argument);

  const Array& array() const { return array_; }
  const RowAxes& axes() const { return axes_; }
  Shape row_shape(std::int64_t scene) const;
  // How many rows a scene has of it.
  std::int64_t steps() const { return steps_; }
  // A box inside one row of the scene's window, in C order.
  void read(std::int64_t scene, const Shape& start, const Shape& extent, double* values,
            std::int64_t step = 0) const;

 private:
  const Scenes& scenes_;
  const Array& array_;
  std::int64_t steps_;
  RowAxes axes_;
  std::unique_ptr<const Store> store_;
};

}  // namespace fastshard
