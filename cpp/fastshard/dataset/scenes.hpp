#pragma once

#include "fastshard/dataset/field_arrays.hpp"
#include "fastshard/dataset/row_axes.hpp"
#include "fastshard/store/store.hpp"

namespace fastshard {

// Where a row of an array lies.
struct RowPlace {
  const Segment* segment;
  std::int64_t row;  // In the segment, or for a static array among the rows that the segment serves.

  static RowPlace of(const Array& array, std::int64_t row) {
    const std::int64_t index = array.rows.find(row);
    return {&array.segments[index], row - array.rows.start(index)};
  }
};

// A dataset's rows, or its windows of rows. Each is a sample, or with patches the scene they are cut from.
class Scenes {
 public:
  // Refuses `arrays` that do not agree in rows, or on the size of a scene.
  Scenes(const Files& files, const Layouts& layouts, const FieldArrays& arrays, std::int64_t window,
         std::int64_t stride);

  std::int64_t count() const { return runs_.total(); }
  std::int64_t window() const { return window_; }  // 0 for single rows.
  std::int64_t first_row(std::int64_t scene) const {
    if (window_ == 0) return scene;
    const std::int64_t run = runs_.find(scene);
    return first_rows_[run] + (scene - runs_.start(run)) * stride_;
  }
  RowPlace place(const Array& array, std::int64_t scene) const {
    return RowPlace::of(array, first_row(scene));
  }

  // Of the cut axes, in stored order.
  int axes() const { return static_cast<int>(cut_axes_.size()); }
  std::int64_t size(int axis) const { return layouts_.patch().extents[axis]; }  // A patch's.
  char letter(int axis) const { return layouts_.patch().letters[axis]; }
  std::int64_t extent(std::int64_t scene, int axis) const {
    return place(layouts_.scene_array(), scene).segment->shape[cut_axes_[axis] + 1];
  }
  std::string describe(std::int64_t scene) const;

  const Files& files() const { return files_; }
  const FieldArrays& arrays() const { return arrays_; }
  const Layouts& layouts() const { return layouts_; }
  // Refuses an array whose rows are not those of the scenes.
  void check(const Array& array) const;

 private:
  void check_uncut_axes(const Array& array, const RowAxes& axes) const;
  std::string describe_row(const Array& array, std::int64_t row) const;

  const Files& files_;
  const Layouts& layouts_;
  const FieldArrays& arrays_;
  std::int64_t window_;
  std::int64_t stride_;
  RangeIndex runs_;  // Of scenes, by runs of rows that cross no file's end.
  std::vector<std::int64_t> first_rows_;
  std::vector<int> cut_axes_;  // In a row of the layouts' scene array.
};

}  // namespace fastshard
