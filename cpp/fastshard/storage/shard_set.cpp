#include "fastshard/storage/shard_set.hpp"

#include <map>

namespace fastshard {
namespace {

std::string place_of(const ScannedFile& file, const ArrayInfo& info) {
  return info.name.empty() ? file.file.path : concat(file.file.path, " (array '", info.name, "')");
}

// From a row's first byte to its last.
std::int64_t row_extent(const Segment& segment, std::int64_t item_size) {
  for (std::size_t i = 1; i < segment.shape.size(); ++i)
    item_size += (segment.shape[i] - 1) * segment.strides[i];
  return item_size;
}

// One file's array, with the sample axis first.
Segment segment_of(const ScannedFile& file, const ArrayInfo& info, const Source& source) {
  Segment segment{0,    info.offset,  info.shape, info.strides, info.big_endian && info.item_size > 1,
                  true, info.deflated};
  const auto axes = static_cast<int>(info.shape.size());
  std::optional<int> axis = source.sample_axis;
  if (file.headerless && axis.value_or(0) != 0) refuse("Files without a header need sample_axis=0 or None.");
  if (file.headerless && !axis && source.raw && source.raw->shape) {
    if (info.shape[0] != 1) {
      throw FormatError(concat(file.file.path, " holds ", info.shape[0],
                               " rows of raw_shape, and "
                               "sample_axis=None expects one. Check raw_shape, or use sample_axis=0."));
    }
    axis = 0;
  }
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
    const int at = (*axis + axes) % axes;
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

void append(Array& array, const ScannedFile& file, const ArrayInfo& info, const Source& source,
            const std::vector<FileInfo>& files) {
  if (!info.dtype) throw FormatError(concat(place_of(file, info), ": ", info.problem, '.'));
  // A file without rows says nothing about the others: np.array([]) is float64 of shape (0,).
  if (source.sample_axis && info.shape == Shape{0}) return;
  Segment segment = segment_of(file, info, source);
  const Shape row_shape(segment.shape.begin() + 1, segment.shape.end());
  if (array.segments.empty()) {
    array.dtype = *info.dtype;
    array.row_shape = row_shape;
  }
  if (segment.shape[0] == 0) return;
  if (element_count(row_shape) == 0) {
    throw FormatError(
        concat(place_of(file, info), " has empty rows, of shape ", row_shape, ". Check sample_axis."));
  }
  const auto difference = [&] {
    return concat(place_of(file, info), " has ", name_of(*info.dtype), " rows of shape ", row_shape, ", but ",
                  files[array.segments[0].file].path, " has ", name_of(array.dtype), " rows of shape ",
                  array.row_shape);
  };
  if (array.dtype != *info.dtype || array.row_shape.size() != row_shape.size()) {
    throw FormatError(difference() +
                      ". All files of an array need one dtype and row shape: narrow the source, or name "
                      "different arrays in a dict.");
  }
  if (array.uneven.empty() && array.row_shape != row_shape) array.uneven = difference();
  segment.file = std::ssize(files) - 1;
  array.interleaved = array.interleaved || row_extent(segment, info.item_size) > segment.strides[0];
  array.deflated = array.deflated || info.deflated;
  array.c_order = array.c_order && segment.c_order;
  array.rows.append(segment.shape[0]);
  array.segments.push_back(std::move(segment));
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

// A damaged .npy must not pass for raw data.
void check_headers_alike(const std::vector<ScannedFile>& files) {
  const auto find = [&](bool headerless) {
    return std::ranges::find_if(files, [&](const ScannedFile& file) {
      return file.headerless == headerless && has_npy_suffix(file.file.path);
    });
  };
  const auto with = find(false);
  const auto without = find(true);
  if (with == files.end() || without == files.end()) return;
  throw FormatError(concat(without->file.path, " has no .npy header, but ", with->file.path,
                           " has. It may be damaged: copy it again, or open the two kinds apart."));
}

}  // namespace

ShardSet::ShardSet(const Source& source, const Poll& poll) {
  if (source.arrays.empty()) refuse("source names no arrays.");
  for (const Source::Files& group : source.arrays) {
    add_files({{}, source.sample_axis, group.raw ? group.raw : source.raw}, group, poll);
  }
  std::map<std::string, int> seen;
  for (const Array& array : arrays_) {
    if (seen[array.name]++ > 0) refuse("source names two arrays '", array.name, "'. Rename one in a dict.");
  }
}

void ShardSet::add_files(const Source& source, const Source::Files& group, const Poll& poll) {
  if (group.paths.empty()) refuse("source lists no files.");
  const std::vector<ScannedFile> scanned = scan_files(group.paths, source.raw, poll);
  check_headers_alike(scanned);
  const std::vector<ArrayInfo>& first = scanned[0].arrays;
  const std::string expected = names_in(scanned[0]);
  std::map<std::string, std::size_t> members;
  for (const ArrayInfo& info : first) {
    members[info.name] = arrays_.size();
    std::string& name = arrays_.emplace_back().name;
    arrays_.back().first_file = std::ssize(files_);
    name = group.name.empty() ? info.name : group.name;
    if (!group.name.empty() && first.size() > 1) name += concat('.', info.name);
  }
  std::uint64_t digest = digest_of(group.name);
  for (const ScannedFile& file : scanned) {
    if (const std::string names = names_in(file); names != expected) {
      throw FormatError(concat(file.file.path, " holds ", names, ", but ", scanned[0].file.path, " holds ",
                               expected, ". All files need the same arrays: narrow the source."));
    }
    if (!file.warning.empty()) warnings_.push_back(file.warning);
    files_.push_back(file.file);
    bytes_ += file.file.stamp.size;
    digest = digest_of(concat(file.digest, ' ', file.file.stamp.size), digest);
    for (const ArrayInfo& info : file.arrays) {
      Array& array = arrays_[members[info.name]];
      try {
        if (array.problem.empty()) append(array, file, info, source, files_);
      } catch (const FormatError& error) {
        array.problem = error.what();  // It matters only if a field asks for this array.
      }
    }
  }
  if (source.raw && source.raw->offset > 0)
    digest = digest_of(concat(source.raw->offset.value_or(0)), digest);
  fingerprint_ += digest;  // A sum, since the order of a dict's entries means nothing.
}

}  // namespace fastshard
