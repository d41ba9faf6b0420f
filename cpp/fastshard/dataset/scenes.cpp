#include "fastshard/dataset/scenes.hpp"

#include <set>

namespace fastshard {
namespace {

Shape row_shape_of(const Segment& segment) { return {segment.shape.begin() + 1, segment.shape.end()}; }

// From this one to the last in its segment.
std::int64_t rows_left(const Array& array, std::int64_t row) {
  return array.rows.start(array.rows.find(row) + 1) - row;
}

}  // namespace

Scenes::Scenes(const Files& files, const Layouts& layouts, const FieldArrays& arrays, std::int64_t window,
               std::int64_t stride)
    : files_(files), layouts_(layouts), arrays_(arrays), window_(window), stride_(stride) {
  const std::vector<int> cut = layouts.of(layouts.scene_array()).cut;
  for (int axis = 0; axis < std::ssize(cut); ++axis) {
    if (cut[axis] >= 0) cut_axes_.push_back(axis);
  }
  for (const Array* array : arrays.read()) check(*array);
  if (window > 0 && arrays.is_static(*arrays.read()[0]))
    refuse("window takes consecutive rows, and all fields are static. Remove it.");

  const std::int64_t rows = arrays.read()[0]->rows.total();
  std::set<std::int64_t> ends{rows};
  for (const Array& array : files.shards().arrays()) {
    if (window == 0 || !array.problem.empty() || array.rows.total() != rows) continue;
    if ((!array.uneven.empty() && cut_axes_.empty()) || arrays.is_static(array)) continue;
    for (std::int64_t i = 1; i < array.rows.size(); ++i) ends.insert(array.rows.start(i));
  }
  const std::int64_t needed = std::max<std::int64_t>(window, 1);
  std::int64_t start = 0;
  std::int64_t longest = 0;
  for (const std::int64_t end : ends) {
    if (end - start >= needed) {
      runs_.append(window == 0 ? rows : (end - start - window) / stride + 1);
      first_rows_.push_back(start);
    }
    longest = std::max(longest, end - start);
    start = end;
  }
  if (count() == 0) {
    refuse("There are no samples: one needs ", needed, " rows, and the longest file has ", longest,
           ". A window crosses no file's end, so choose a shorter window.");
  }
}

std::string Scenes::describe_row(const Array& array, std::int64_t row) const {
  const RowPlace place = RowPlace::of(array, row);
  const std::string& path = files_.shards().files()[place.segment->file].path;
  return place.segment->shape[0] == 1 ? path : concat("row ", place.row, " of ", path);
}

std::string Scenes::describe(std::int64_t scene) const {
  return describe_row(layouts_.scene_array(), first_row(scene));
}

void Scenes::check_uncut_axes(const Array& array, const RowAxes& axes) const {
  if (array.uneven.empty()) return;
  if (cut_axes_.empty()) {
    throw FormatError(
        array.uneven +
        ". All files of an array need one dtype and row shape, unless it is cut into patches: give "
        "patches= (see docs/patches.md), narrow the source, or name different arrays in a dict.");
  }
  for (std::int64_t i = 0; i < array.rows.size(); ++i) {
    for (std::size_t axis = 0; axis < axes.cut.size(); ++axis) {
      if (axes.cut[axis] >= 0 || array.segments[i].shape[axis + 1] == array.row_shape[axis]) continue;
      throw FormatError(
          concat(describe_row(array, array.rows.start(i)), " has the shape ", row_shape_of(array.segments[i]),
                 ", but ", describe_row(array, 0), " has ", array.row_shape,
                 ". Scenes may differ only along the axes that are cut, which are ", layouts_.patch().letters,
                 " of ", axes.letters, ". Check layout and the patches' size."));
    }
  }
}

void Scenes::check(const Array& array) const {
  const Array& scenes = layouts_.scene_array();
  const RowAxes axes = layouts_.of(array);
  check_uncut_axes(array, axes);
  if (array.rows.total() != scenes.rows.total()) {
    refuse("Named arrays need equal totals, but '", scenes.name, "' has ", scenes.rows.total(), " rows and '",
           array.name, "' has ", array.rows.total(),
           ". Look for a missing file, leave one out with fields, or give Field(static=True) to one without "
           "a sample axis.");
  }
  for (std::int64_t row = 0; !cut_axes_.empty() && row < array.rows.total();) {
    const RowPlace ours = RowPlace::of(array, row);
    const RowPlace theirs = RowPlace::of(scenes, row);
    for (std::size_t axis = 0; axis < axes.cut.size(); ++axis) {
      if (axes.cut[axis] < 0 ||
          ours.segment->shape[axis + 1] == theirs.segment->shape[cut_axes_[axes.cut[axis]] + 1])
        continue;
      refuse("The arrays disagree on the size of a scene along ", axes.letters[axis], ": ",
             describe_row(scenes, row), " is ", row_shape_of(*theirs.segment), " and ",
             describe_row(array, row), " is ", row_shape_of(*ours.segment),
             ". Check that the files pair up, or name the axes with layout (see docs/patches.md).");
    }
    row += std::min(rows_left(array, row), rows_left(scenes, row));
  }
}

}  // namespace fastshard
