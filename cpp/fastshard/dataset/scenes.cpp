#include "fastshard/dataset/scenes.hpp"

#include <set>

namespace fastshard {
namespace {

Shape row_shape_of(const Segment& segment) { return {segment.shape.begin() + 1, segment.shape.end()}; }

}  // namespace

std::int64_t rows_left(const Array& array, std::int64_t row) {
  return array.pictures ? 1 : array.rows.start(array.rows.find(row) + 1) - row;
}

Scenes::Scenes(const Files& files, const Layouts& layouts, const FieldArrays& arrays, std::int64_t window,
               std::int64_t stride, const std::optional<Sequences>& sequences,
               const std::optional<GridOptions>& grid)
    : files_(files),
      layouts_(layouts),
      arrays_(arrays),
      window_(window),
      stride_(stride),
      sequences_(sequences.value_or(Sequences{})),
      count_(arrays.read()[0]->rows.total()) {
  const std::vector<int> cut = layouts.of(layouts.scene_array()).cut;
  for (int axis = 0; axis < std::ssize(cut); ++axis) {
    if (cut[axis] >= 0) cut_axes_.push_back(axis);
  }
  if (sequences) divide();
  if (grid) check(grid_.emplace(*this, *grid).array());
  for (const Array* array : arrays.read()) check(*array);
  if (window > 0 && arrays.is_static(*arrays.read()[0]))
    refuse("window takes consecutive rows, and all fields are static. Remove it.");
  if (window > 0 && !sequences) boundaries_ = ends_of_files();
  if (window > 0) count_windows();
  if (grid_) grid_->place_arrays();
}

RowAxes Scenes::axes_of(const Array& array, bool in_own_pixels) const {
  RowAxes axes = layouts_.of(array);
  if (grid_) grid_->apply(array, in_own_pixels, axes);
  return axes;
}

std::shared_ptr<const Boundaries> Scenes::ends_of_files() const {
  std::set<std::int64_t> starts{0, count_};
  for (const Array& array : files_.shards().arrays()) {
    if (!array.problem.empty() || array.rows.total() != count_ || arrays_.is_static(array)) continue;
    if (array.pictures)
      std::ranges::copy(array.pictures->set().folder_starts(), std::inserter(starts, starts.end()));
    if (!array.uneven.empty() && cut_axes_.empty() &&
        std::ranges::count(arrays_.read(), array.name, &Array::name) == 0)
      continue;
    for (std::int64_t i = 1; i < array.rows.size(); ++i) starts.insert(array.rows.start(i));
  }
  return std::make_shared<const Boundaries>(std::vector(starts.begin(), starts.end()));
}

void Scenes::count_windows() {
  const std::int64_t needed = window_ - sequences_.before - sequences_.after;
  for (std::int64_t sequence = 0; sequence < boundaries_->count(); ++sequence) {
    const std::int64_t rows = boundaries_->rows(sequence).extent;
    windows_.append(rows > 0 && rows >= needed ? (rows - needed) / stride_ + 1 : 0);
  }
  count_ = windows_.total();
  if (count_ > 0) return;
  const char* const what = is_divided() ? "sequence" : "file";
  refuse("There are no samples: one needs ", needed, " rows, and the longest ", what, " has ",
         boundaries_->lengths().most, ". A window crosses no ", what, "'s end, so choose a shorter window",
         is_divided() ? "." : ", or let it run across files with Sequences(time=).");
}

std::string Scenes::describe_row(const Array& array, std::int64_t row) const {
  if (array.pictures) return array.pictures->set().name(std::min(row, array.pictures->set().count() - 1));
  const RowPlace place = RowPlace::of(array, row);
  const Segment& segment = *place.segment;
  const std::string path = array.path_of(files_.shards().files(), segment.file, segment.member_at(place.row));
  return segment.shape[0] == 1 || segment.joins_members ? path : concat("row ", place.row, " of ", path);
}

std::string Scenes::describe(const Array& array, std::int64_t scene) const {
  if (!is_divided()) return describe_row(array, first_row(scene));
  return concat("sequence ", start(scene).sequence, ", from ",
                describe_row(array, divided_row(array, scene)));
}

void Scenes::measure() const {
  for (const Array* array : arrays_.read()) {
    if (array->pictures) array->pictures->measure();
  }
}

void Scenes::check_uncut_axes(const Array& array, const RowAxes& axes) const {
  if (array.uneven.empty() || cut_axes_.empty()) return;
  for (std::int64_t row = 0; row < array.rows.total(); row += rows_left(array, row)) {
    const Segment& segment = *RowPlace::of(array, row).segment;
    if (element_count(segment.shape) == 0)
      throw FormatError(concat(describe_row(array, row), " is empty, and has no patches. Leave it out."));
    for (std::size_t axis = 0; axis < axes.cut.size(); ++axis) {
      if (axes.cut[axis] >= 0 || segment.shape[axis + 1] == array.row_shape[axis]) continue;
      throw FormatError(concat(describe_row(array, row), " has the shape ", row_shape_of(segment), ", but ",
                               describe_row(array, 0), " has ", array.row_shape,
                               ". Scenes may differ only along the axes that are cut, which are ",
                               layouts_.patch().letters, " of ", axes.letters,
                               ". Check layout and the patches' size."));
    }
  }
}

void Scenes::check(const Array& array) const {
  const Array& scenes = layouts_.scene_array();
  const RowAxes axes = layouts_.of(array);
  check_uncut_axes(array, axes);
  if (is_divided()) check_divided(array);
  if (is_divided() && boundaries_of(array) != boundaries_of(scenes) &&
      std::ranges::count(axes.cut, -1) == std::ssize(axes.cut))
    return;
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
      if (axes.cut[axis] < 0 || (grid_ && grid_->has(axes.letters[axis])) ||
          ours.segment->shape[axis + 1] == theirs.segment->shape[cut_axes_[axes.cut[axis]] + 1])
        continue;
      refuse("The arrays disagree on the size of a scene along ", axes.letters[axis], ": ",
             describe_row(scenes, row), " is ", row_shape_of(*theirs.segment), " and ",
             describe_row(array, row), " is ", row_shape_of(*ours.segment),
             ". Check that the files pair up, or name the axes with layout (see docs/patches.md). If they "
             "differ in resolution, say with grid in whose pixels the patches count.");
    }
    row += std::min(rows_left(array, row), rows_left(scenes, row));
  }
}

}  // namespace fastshard
