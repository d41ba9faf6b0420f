#include "fastshard/storage/shard_set.hpp"

#include <map>

namespace fastshard {
namespace {

std::string place_of(const ScannedFile& file, const ArrayInfo& info) {
  return info.name.empty() ? file.file.path : concat(file.file.path, " (array '", info.name, "')");
}

// One file's array, seen as rows.
struct Rows {
  std::int64_t count = 1;
  Shape shape;
  Segment segment;
};

Rows rows_of(const ScannedFile& file, const ArrayInfo& info, const Source& source) {
  Rows rows{
      1,
      info.shape,
      {0, info.offset, 0, 0, info.strides, info.big_endian && info.item_size > 1, false, info.deflated}};
  Segment& segment = rows.segment;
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
    rows.count = info.shape[at];
    segment.row_stride = info.strides[at];
    rows.shape.erase(rows.shape.begin() + at);
    segment.strides.erase(segment.strides.begin() + at);
  }
  const Shape dense = dense_strides(rows.shape, info.item_size);
  segment.row_extent = info.item_size;
  segment.dense = !segment.big_endian;
  for (std::size_t i = 0; i < rows.shape.size(); ++i) {
    segment.row_extent += (rows.shape[i] - 1) * segment.strides[i];
    segment.dense = segment.dense && (rows.shape[i] == 1 || segment.strides[i] == dense[i]);
  }
  if (rows.count == 1) segment.row_stride = segment.row_extent;
  return rows;
}

void append(Array& array, const ScannedFile& file, const ArrayInfo& info, const Source& source,
            const std::vector<FileInfo>& files) {
  if (!info.dtype) throw FormatError(concat(place_of(file, info), ": ", info.problem, '.'));
  // A file without rows says nothing about the others: np.array([]) is float64 of shape (0,).
  if (source.sample_axis && info.shape == Shape{0}) return;
  Rows rows = rows_of(file, info, source);
  if (array.segments.empty()) {
    array.dtype = *info.dtype;
    array.row_shape = rows.shape;
  }
  if (rows.count == 0) return;
  if (element_count(rows.shape) == 0) {
    throw FormatError(
        concat(place_of(file, info), " has empty rows, of shape ", rows.shape, ". Check sample_axis."));
  }
  if (array.dtype != *info.dtype || array.row_shape != rows.shape) {
    throw FormatError(concat(place_of(file, info), " has ", name_of(*info.dtype), " rows of shape ",
                             rows.shape, ", but ", files[array.segments[0].file].path, " has ",
                             name_of(array.dtype), " rows of shape ", array.row_shape,
                             ". All files of an array need one dtype and row shape: narrow the source, or "
                             "name different arrays in a dict."));
  }
  rows.segment.file = std::ssize(files) - 1;
  array.interleaved = array.interleaved || rows.segment.row_extent > rows.segment.row_stride;
  array.deflated = array.deflated || info.deflated;
  array.segments.push_back(std::move(rows.segment));
  array.rows.append(rows.count);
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
