#include "fastshard/files/segments.hpp"

#include "fastshard/chunks/picks.hpp"
#include "fastshard/files/path_table.hpp"

namespace fastshard {
namespace {

// From a row's first byte to its last.
std::int64_t row_extent(const Segment& segment, std::int64_t item_size) {
  for (std::size_t i = 1; i < segment.shape.size(); ++i)
    item_size += (segment.shape[i] - 1) * segment.strides[i];
  return item_size;
}

// One file's array, with the sample axis first.
Segment segment_of(const std::function<std::string()>& place, const ArrayInfo& info,
                   std::optional<int> axis) {
  Segment segment{0,    info.offset,  info.shape, info.strides, info.big_endian && info.item_size > 1,
                  true, info.deflated};
  const auto axes = static_cast<int>(info.shape.size());
  if (axis) {
    if (axes == 0) {
      throw FormatError(concat(place(),
                               " holds a scalar, not rows. Save an array with a sample "
                               "axis, or pass sample_axis=None to make each file one sample."));
    }
    if (*axis < -axes || *axis >= axes) {
      refuse("sample_axis=", *axis, " is out of range for ", place(), " of shape ", info.shape, '.');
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

template <class T>
std::vector<T> turned(const std::vector<T>& values, const chunks::Turn& turn) {
  std::vector<T> result(values.size());
  for (int axis = 0; axis < std::ssize(values); ++axis) result[axis] = values.at(turn.stored_axis(axis));
  return result;
}

std::vector<double> with_rows_first(std::vector<double> spacing, int sample_axis) {
  if (spacing.empty()) return spacing;
  if (sample_axis < 0) spacing.insert(spacing.begin(), 0);
  if (sample_axis > 0)
    std::rotate(spacing.begin(), spacing.begin() + sample_axis, spacing.begin() + sample_axis + 1);
  return spacing;
}

// Its elements as the store delivers them.
ArrayInfo as_delivered(const chunks::Description& stored, bool chunked) {
  ArrayInfo info = chunks::picked_info(stored);
  info.shape = turned(info.shape, stored.turn);
  info.strides = turned(info.strides, stored.turn);
  if (!chunked || !info.dtype) return info;
  if (info.deflated) {
    throw FormatError(concat(stored.path,
                             " is compressed, so it cannot be turned or converted to go with the ",
                             "other files. Save it with np.savez, or pass as_stored=True."));
  }
  const DType type = stored.packing ? stored.packing->unpacked : *info.dtype;
  info.dtype = type;
  info.item_size = size_of(type);
  info.big_endian = false;
  info.offset = 0;
  return info;
}

// The kernels read a part of a dense row as well as all of it.
void allow_gaps(Segment& segment, std::int64_t item_size) {
  Shape strides = segment.strides;
  std::int64_t inner = item_size;
  for (std::size_t axis = strides.size(); axis-- > 1;) {
    if (segment.shape[axis] == 1) strides[axis] = inner;
    if (inner == item_size ? strides[axis] != inner : strides[axis] < inner) return;
    inner = strides[axis] * segment.shape[axis];
  }
  if (segment.shape[0] > 1 && strides[0] < inner) return;
  strides[0] = std::max(strides[0], inner);
  segment.strides = std::move(strides);
  segment.c_order = true;
}

void add_chunks(Segment& segment, const std::vector<FileInfo>& files, FileArray stored, DType type) {
  chunks::Description& description = stored.description;
  std::vector<std::int64_t> sizes{files[stored.file].stamp.size};
  for (const FileInfo& part : std::span(files).subspan(stored.first_part, description.parts.size()))
    sizes.push_back(part.stamp.size);
  segment.strides = dense_strides(segment.shape, size_of(type));
  segment.c_order = true;
  if (description.info.shape.empty()) segment.sample_axis = 0;
  chunks::number_as_stored(description);
  segment.first_part = stored.first_part;
  segment.parts = std::ssize(description.parts);
  segment.chunks = std::make_shared<const chunks::ChunkedArray>(std::move(description), std::move(sizes));
}

void check_placing(const chunks::Description& described, const Segment& segment, bool decoded) {
  if (described.gpu >= 0 && decoded)
    refuse(described.path,
           " is on a GPU, where it is read as it lies: without unpack, select or orient. Do that in torch.");
  if (described.runs && (segment.sample_axis != 0 || described.turn.stored_axis(0) != 0))
    throw FormatError(described.path +
                      " is a table, whose samples are its rows. Leave sample_axis and static out.");
}

}  // namespace

std::optional<int> sample_axis_of(const ScannedFile& file, const ArrayInfo& info, std::optional<int> given,
                                  const std::optional<RawFormat>& raw, bool is_static) {
  if (!file.headerless) return is_static ? std::nullopt : given;
  if (given.value_or(0) != 0) refuse("Files without a header need sample_axis=0 or None.");
  if (given || !raw || !raw->shape) return given;
  if (info.shape[0] != 1) {
    throw FormatError(concat(
        file.file.path, " holds ", info.shape[0],
        " rows of raw_shape, and sample_axis=None expects one. Check raw_shape, or use sample_axis=0."));
  }
  return 0;
}

// An empty name stands for the only array.
bool is_static(const Source& source, const Array& array) {
  return source.statics.contains(array.name) || source.statics.contains("");
}

std::string names_in(const ScannedFile& file) {
  std::vector<std::string> names;
  names.reserve(file.arrays.size());
  for (const ArrayInfo& info : file.arrays) names.push_back(info.name);
  std::ranges::sort(names);
  std::string text;
  for (const std::string& name : names) text += concat(text.empty() ? "'" : ", '", name, "'");
  return text == "''" ? "one unnamed array" : concat("the arrays ", text);
}

std::string Array::path_of(const std::vector<FileInfo>& files, std::int64_t file, std::int64_t member) const {
  return member < 0 ? files[file].path : members->path(member);
}

Segment* append_segment(Array& array, const std::vector<FileInfo>& files, std::int64_t file,
                        const ArrayInfo& info, std::optional<int> sample_axis, std::int64_t member) {
  const auto first_path = [&] {
    return array.path_of(files, array.segments[0].file, array.segments[0].member);
  };
  const auto place = [&] {
    const std::string path = array.path_of(files, file, member);
    return info.name.empty() || (member >= 0 && path.ends_with(info.name))
               ? path
               : concat(path, " (array '", info.name, "')");
  };
  if (!info.dtype) throw FormatError(concat(place(), ": ", info.problem, '.'));
  // A file without rows says nothing about the others: np.array([]) is float64 of shape (0,).
  if (sample_axis && info.shape == Shape{0}) return nullptr;
  Segment segment = segment_of(std::cref(place), info, sample_axis);
  const Shape row_shape(segment.shape.begin() + 1, segment.shape.end());
  if (array.segments.empty()) {
    array.dtype = *info.dtype;
    array.dates = info.dates;
    array.row_shape = row_shape;
  }
  if (segment.shape[0] == 0) return nullptr;
  if (sample_axis && element_count(row_shape) == 0) {
    throw FormatError(concat(place(), " has empty rows, of shape ", row_shape, ". Check sample_axis."));
  }
  const auto difference = [&] {
    return concat(place(), " has ", name_of(*info.dtype), " rows of shape ", row_shape, ", but ",
                  first_path(), " has ", name_of(array.dtype), " rows of shape ", array.row_shape);
  };
  if (array.dtype != *info.dtype || array.row_shape.size() != row_shape.size()) {
    throw FormatError(difference() +
                      ". All files of an array need one dtype and number of axes: narrow the source, or name "
                      "different arrays in a dict.");
  }
  if (array.dates != info.dates) {
    throw FormatError(
        concat(place(), " and ", first_path(), " count time in different units. Save them with one type."));
  }
  if (array.uneven.empty() && array.row_shape != row_shape) array.uneven = difference();
  segment.file = file;
  segment.member = member;
  array.interleaved = array.interleaved || row_extent(segment, info.item_size) > segment.strides[0];
  array.deflated = array.deflated || info.deflated;
  array.c_order = array.c_order && segment.c_order;
  array.rows.append(segment.shape[0]);
  return &array.segments.emplace_back(std::move(segment));
}

void fill_array(Array& array, const std::vector<FileInfo>& files, std::vector<FileArray> stored,
                std::span<const FileReading> readings) {
  if (!readings.empty() && readings.size() != stored.size())
    refuse("The array '", array.name, "' needs a reading for each of its ", stored.size(), " files.");
  std::vector<const FileReading*> kept;
  for (std::size_t i = 0; i < readings.size(); ++i) {
    if (!stored[i].description.left_out) kept.push_back(&readings[i]);
    stored[i].description.turn = readings[i].turn;
    stored[i].description.packing = readings[i].packing;
    stored[i].description.info.dates.clear();
  }
  std::erase_if(stored, [](const FileArray& each) { return each.description.left_out; });
  const auto in_memory = [](const FileArray& each) { return each.description.memory != nullptr; };
  const auto decoded = [](const FileArray& each) {
    const chunks::Description& own = each.description;
    return own.chunking || own.packing || own.turn.reversed != 0 || !own.picks.empty();
  };
  array.in_memory = std::ranges::all_of(stored, in_memory);
  array.chunked =
      std::ranges::any_of(stored, decoded) || (!array.in_memory && std::ranges::any_of(stored, in_memory));
  for (std::size_t i = 0; i < stored.size(); ++i) {
    const chunks::Description& each = stored[i].description;
    if (each.info.dtype && !each.info.deflated) chunks::check_extent(each, files[stored[i].file].stamp.size);
    Segment* segment = append_segment(array, files, stored[i].file, as_delivered(each, array.chunked),
                                      stored[i].sample_axis, stored[i].member);
    if (segment == nullptr) continue;
    segment->memory = each.memory;
    segment->gpu = each.gpu;
    check_placing(each, *segment, array.chunked);
    if (!array.chunked) segment->runs = each.runs;
    if (each.selection != 0 && !array.chunked) allow_gaps(*segment, each.info.item_size);
    if (!readings.empty())
      segment->spacing = with_rows_first(turned(kept[i]->spacing, each.turn), segment->sample_axis);
    if (array.chunked) add_chunks(*segment, files, std::move(stored[i]), array.dtype);
  }
  array.c_order = std::ranges::all_of(array.segments, &Segment::c_order);
  if (array.chunked) array.interleaved = false;
}

}  // namespace fastshard
