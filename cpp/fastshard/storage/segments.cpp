#include "fastshard/storage/segments.hpp"

namespace fastshard {
namespace {

std::string place_of(const FileInfo& file, const ArrayInfo& info) {
  return info.name.empty() ? file.path : concat(file.path, " (array '", info.name, "')");
}

// From a row's first byte to its last.
std::int64_t row_extent(const Segment& segment, std::int64_t item_size) {
  for (std::size_t i = 1; i < segment.shape.size(); ++i)
    item_size += (segment.shape[i] - 1) * segment.strides[i];
  return item_size;
}

// One file's array, with the sample axis first.
Segment segment_of(const FileInfo& file, const ArrayInfo& info, std::optional<int> axis) {
  Segment segment{0,    info.offset,  info.shape, info.strides, info.big_endian && info.item_size > 1,
                  true, info.deflated};
  const auto axes = static_cast<int>(info.shape.size());
  if (axis) {
    if (axes == 0) {
      throw FormatError(concat(place_of(file, info),
                               " holds a scalar, not rows. Save an array with a sample "
                               "axis, or pass sample_axis=None to make each file one sample."));
    }
    if (*axis < -axes || *axis >= axes) {
      refuse("sample_axis=", *axis, " is out of range for ", place_of(file, info), " of shape ", info.shape,
             '.');
    }
    const int at = segment.sample_axis = (*axis + axes) % axes;
    for (Shape* values : {&segment.shape, &segment.strides})
      std::rotate(values->begin(), values->begin() + at, values->begin() + at + 1);
  } else {
    segment.shape.insert(segment.shape.begin(), 1);
    segment.strides.insert(segment.strides.begin(), 0);
  }
  const Shape dense = dense_strides(segment.shape, info.item_size);
  for (std::size_t i = 1; i < dense.size(); ++i) {
    if (segment.shape[i] == 1) segment.strides[i] = dense[i];
    segment.c_order = segment.c_order && segment.strides[i] == dense[i];
  }
  if (segment.shape[0] == 1) segment.strides[0] = row_extent(segment, info.item_size);
  return segment;
}

}  // namespace

Segment* append_segment(Array& array, const std::vector<FileInfo>& files, std::int64_t file,
                        const ArrayInfo& info, std::optional<int> sample_axis) {
  if (!info.dtype) throw FormatError(concat(place_of(files[file], info), ": ", info.problem, '.'));
  // A file without rows says nothing about the others: np.array([]) is float64 of shape (0,).
  if (sample_axis && info.shape == Shape{0}) return nullptr;
  Segment segment = segment_of(files[file], info, sample_axis);
  const Shape row_shape(segment.shape.begin() + 1, segment.shape.end());
  if (array.segments.empty()) {
    array.dtype = *info.dtype;
    array.row_shape = row_shape;
  }
  if (segment.shape[0] == 0) return nullptr;
  if (element_count(row_shape) == 0) {
    throw FormatError(
        concat(place_of(files[file], info), " has empty rows, of shape ", row_shape, ". Check sample_axis."));
  }
  const auto difference = [&] {
    return concat(place_of(files[file], info), " has ", name_of(*info.dtype), " rows of shape ", row_shape,
                  ", but ", files[array.segments[0].file].path, " has ", name_of(array.dtype),
                  " rows of shape ", array.row_shape);
  };
  if (array.dtype != *info.dtype || array.row_shape.size() != row_shape.size()) {
    throw FormatError(difference() +
                      ". All files of an array need one dtype and row shape: narrow the source, or name "
                      "different arrays in a dict.");
  }
  if (array.uneven.empty() && array.row_shape != row_shape) array.uneven = difference();
  segment.file = file;
  array.interleaved = array.interleaved || row_extent(segment, info.item_size) > segment.strides[0];
  array.deflated = array.deflated || info.deflated;
  array.c_order = array.c_order && segment.c_order;
  array.rows.append(segment.shape[0]);
  return &array.segments.emplace_back(std::move(segment));
}

}  // namespace fastshard
