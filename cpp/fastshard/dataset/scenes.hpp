#pragma once

#include "fastshard/dataset/field_arrays.hpp"
#include "fastshard/dataset/scene_grid.hpp"
#include "fastshard/dataset/sequences.hpp"
#include "fastshard/store/store.hpp"

namespace fastshard {

// Where a row of an array lies.
struct RowPlace {
  const Segment* segment;
  std::int64_t row;  // In the segment, or for a static array among the rows that the segment serves.

  static RowPlace of(const Array& array, std::int64_t row) {
    if (array.pictures) [[unlikely]] {
      if (array.segments[0].shape[0] == 1) row = 0;  // It may be static.
      return {&array.pictures->segment(row), row};
    }
    const std::int64_t index = array.rows.find(row);
    return {&array.segments[index], row - array.rows.start(index)};
  }
};

// From this one to the last in its segment.
std::int64_t rows_left(const Array& array, std::int64_t row);

// The rows that a field's first axis runs along.
struct Steps {
  std::int64_t window = 0;
  bool slides = false;                  // The window may stick out of its sequence.
  std::optional<Varying> varying = {};  // A whole sequence, in place of a window.
};

// A dataset's rows, its sequences, or its windows of rows. Each is a sample, or with patches the scene they
// are cut from. Without `sequences`, windows take the runs of rows that cross no file's end for those.
class Scenes {
 public:
  struct Start {
    std::int64_t sequence;
    std::int64_t step;  // In it. Negative where a window sticks out.
  };

  // Refuses `arrays` that do not agree in rows, or on the size of a scene.
  Scenes(const Files& files, const Layouts& layouts, const FieldArrays& arrays, std::int64_t window,
         std::int64_t stride, const std::optional<Sequences>& sequences,
         const std::optional<GridOptions>& grid);
  Scenes(const Scenes&) = delete;
  Scenes& operator=(const Scenes&) = delete;

  std::int64_t count() const { return count_; }
  std::int64_t window() const { return window_; }  // 0 for single rows and whole sequences.
  bool is_divided() const { return !sequences_.boundaries.empty(); }
  bool slides() const { return sequences_.before + sequences_.after > 0; }
  Start start(std::int64_t scene) const {
    if (window_ == 0) return {scene, 0};
    const std::int64_t sequence = windows_.find(scene);
    return {sequence, (scene - windows_.start(sequence)) * stride_ - sequences_.before};
  }
  // In an array that has no other boundaries than the first, and if no window sticks out.
  std::int64_t first_row(std::int64_t scene) const {
    if (!boundaries_) return scene;
    const auto [sequence, step] = start(scene);
    return boundaries_->rows(sequence).start + step;
  }
  // Of a divided dataset. Null for an array with a row for each sequence.
  const Boundaries* boundaries_of(const Array& array) const;
  Steps steps_of(const Array& array) const;
  std::int64_t sequence_length(std::int64_t sequence) const { return boundaries_->rows(sequence).extent; }
  // The scene's first row, or for an empty sequence of one nearby.
  std::int64_t row(const Array& array, std::int64_t scene) const {
    return is_divided() ? divided_row(array, scene) : first_row(scene);
  }
  RowPlace place(const Array& array, std::int64_t scene) const {
    return RowPlace::of(array, row(array, scene));
  }
  // Along an axis of a segment's shape, where 0 is the sequence.
  std::int64_t whole(const Array& array, std::int64_t scene, int axis) const;
  // Call it before asking `whole` of all scenes, which would read pictures' headers one by one.
  void measure() const;
  // Whether any sequence does, or as a whole sample lies in several runs of one file.
  bool spans_files(const Array& array) const;
  // Grows with the first row, and keeps sequences further apart than a window reaches.
  std::int64_t position(std::int64_t scene) const { return position(start(scene)); }
  // The least position at which a static array, or one with a row for each sequence, gives what it does here.
  std::int64_t first_position_sharing(const Array& array, std::int64_t scene) const;

  // Of the cut axes, in stored order.
  int axes() const { return static_cast<int>(cut_axes_.size()); }
  std::int64_t size(int axis) const { return layouts_.patch().extents[axis]; }  // A patch's.
  char letter(int axis) const { return layouts_.patch().letters[axis]; }
  std::int64_t extent(std::int64_t scene, int axis) const {
    if (grid_ && grid_->has(letter(axis))) return grid_->extent(scene, letter(axis));
    return place(layouts_.scene_array(), scene).segment->shape[cut_axes_[axis] + 1];
  }
  std::int64_t unit(int axis) const { return grid_ ? grid_->unit(letter(axis)) : 1; }  // Of origins.
  std::string describe(std::int64_t scene) const { return describe(layouts_.scene_array(), scene); }
  std::string describe(const Array& array, std::int64_t scene) const;
  std::string describe_row(const Array& array, std::int64_t row) const;
  std::uint64_t fingerprint() const;  // Of the sequences.

  const Files& files() const { return files_; }
  const FieldArrays& arrays() const { return arrays_; }
  const Layouts& layouts() const { return layouts_; }
  const SceneGrid* grid() const { return grid_ ? &*grid_ : nullptr; }
  SceneGrid* grid() { return grid_ ? &*grid_ : nullptr; }
  // As a field sees them: on the grid, if there is one, in the array's own pixels or else in the grid's.
  RowAxes axes_of(const Array& array, bool in_own_pixels = true) const;
  // Refuses an array whose rows are not those of the scenes.
  void check(const Array& array) const;

 private:
  std::int64_t divided_row(const Array& array, std::int64_t scene) const;
  std::int64_t position(Start from) const;
  std::shared_ptr<const Boundaries> ends_of_files() const;
  void divide();
  void count_windows();
  void check_divided(const Array& array) const;
  void check_uncut_axes(const Array& array, const RowAxes& axes) const;

  const Files& files_;
  const Layouts& layouts_;
  const FieldArrays& arrays_;
  std::int64_t window_;
  std::int64_t stride_;
  Sequences sequences_;
  std::shared_ptr<const Boundaries> boundaries_;  // The first. Null for single rows.
  RangeIndex windows_;                            // By sequence.
  std::int64_t count_ = 0;
  std::vector<int> cut_axes_;  // In a row of the layouts' scene array.
  std::optional<SceneGrid> grid_;
};

}  // namespace fastshard
