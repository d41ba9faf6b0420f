#include "fastshard/files/shard_set.hpp"

#include <map>

#include "fastshard/files/described_files.hpp"
#include "fastshard/files/picture_rows.hpp"
#include "fastshard/files/remote.hpp"
#include "fastshard/files/segments.hpp"

namespace fastshard {
namespace {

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

// A header that is skipped gives the same data whether or not its length was given.
std::int64_t skipped_bytes(const ScannedFile& file, const std::optional<RawFormat>& raw) {
  if (file.headerless) return file.arrays[0].offset;
  return raw ? raw->offset.value_or(0) : 0;
}

}  // namespace

ShardSet::ShardSet(const Source& source, const Poll& poll) {
  if (source.arrays.empty()) refuse("source names no arrays.");
  if (source.objects) traffic_ = source.objects->traffic;
  for (const Source::Files& group : source.arrays) {
    if (group.described) {
      add_described(source, group.name, *group.described, poll);
    } else if (!group.raw && !source.raw && !group.paths.empty() && has_picture_suffix(group.paths[0])) {
      add_pictures(source, group.name,
                   std::make_shared<PictureList>(PictureList{std::make_shared<PathTable>(group.paths)}),
                   poll);
    } else if (!group.members.empty()) {
      add_members(source, group, poll);
    } else {
      add_files(source, group, poll);
    }
  }
  if (arrays_.empty()) refuse("source holds none of the arrays that are named.");
  for (const Array& array : arrays_) {
    if (!numbers_.try_emplace(array.name, numbers_.size()).second)
      refuse("source names two arrays '", array.name, "'. Rename one in a dict.");
  }
}

std::vector<std::int64_t> Array::files() const {
  if (pictures) return pictures->set().holders();
  std::vector<std::int64_t> found;
  for (const Segment& segment : segments) {
    if (!segment.memory) found.push_back(segment.file);
    for (std::int64_t part = 0; part < segment.parts; ++part) found.push_back(segment.first_part + part);
  }
  return found;
}

const Array* ShardSet::find(const std::string& name) const {
  const auto found = numbers_.find(name);
  return found == numbers_.end() ? nullptr : &arrays_[found->second];
}

const Array* ShardSet::reading(const std::string& key) const {
  const auto found = readings_.find(key);
  return found == readings_.end() ? nullptr : &found->second;
}

std::vector<const Array*> ShardSet::readings_of(const std::string& name) const {
  std::vector<const Array*> found;
  for (auto at = readings_.lower_bound(name); at != readings_.end() && at->second.name == name; ++at) {
    if (at->second.problem.empty()) found.push_back(&at->second);
  }
  return found;
}

// A problem matters only if a field asks for this array.
void ShardSet::fill(Array& array, const Source& source, std::vector<FileArray> stored) {
  const auto attempt = [&](Array& target, std::vector<FileArray> own, std::span<const FileReading> readings) {
    try {
      fill_array(target, files_, std::move(own), readings);
    } catch (const FormatError& error) {
      target.problem = error.what();
    }
  };
  const auto found = source.readings.find(array.name);
  if (found == source.readings.end()) return attempt(array, std::move(stored), {});
  for (const Reading& further : std::span(found->second).subspan(1)) {
    Array& other = readings_[further.key] = array;
    other.key = further.key;
    attempt(other, stored, further.files);
  }
  attempt(array, std::move(stored), found->second[0].files);
}

void ShardSet::add_described(const Source& source, const std::string& name,
                             const std::vector<DescribedArray>& arrays, const Poll& poll) {
  const std::int64_t first_file = std::ssize(files_);
  const DescribedFiles found(arrays, files_, poll, source.objects);
  for (const FileInfo& file : std::span(files_).subspan(first_file)) bytes_ += file.stamp.size;
  const auto contents = found.contents(arrays, files_, poll);
  for (const DescribedArray& described : arrays) {
    if (described.pictures) {
      std::shared_ptr<Array> column;
      if (!described.files.empty()) {
        column = std::make_shared<Array>();
        fill_array(*column, files_, found.take(described, 0), {});
      }
      add_pictures(source, described.name, described.pictures, poll, column);
      continue;
    }
    Array& array = arrays_.emplace_back();
    if (std::ranges::any_of(described.files, [](const auto& each) { return !each->memory; }))
      array.content = contents[&described - arrays.data()];
    array.name = described.name;
    array.problem = described.problem;
    array.members = described.members;
    array.first_file = first_file;
    fill(array, source, found.take(described, is_static(source, array) ? std::nullopt : source.sample_axis));
  }
  if (arrays.size() != 1 || !arrays[0].pictures) fingerprint_ += digest_of(name, found.digest());
}

void ShardSet::add_pictures(const Source& source, const std::string& name,
                            std::shared_ptr<const PictureList> list, const Poll& poll,
                            const std::shared_ptr<const Array>& column) {
  const auto set = column ? std::make_shared<const PictureSet>(std::move(list), shared_files_, column)
                          : std::make_shared<const PictureSet>(std::move(list), shared_files_,
                                                               source.may_be_staged, source.objects, poll);
  if (source.sample_axis.value_or(0) != 0) {
    refuse(set->name(0), " is one sample or scene, so sample_axis must be 0 or None, got ",
           source.sample_axis.value_or(0), '.');
  }
  files_.push_back({set->name(0) + " or a picture beside it", {}});
  if (!column) bytes_ += set->bytes();
  fingerprint_ += digest_of(name, set->fingerprint());
  try {
    arrays_.push_back(PictureRows::array_of(
        std::make_shared<PictureRows>(set, PictureOptions{}, std::ssize(files_) - 1), name, false));
  } catch (const FormatError& error) {
    arrays_.emplace_back().name = name;
    arrays_.back().problem = error.what();
  }
}

void ShardSet::add_files(const Source& source, const Source::Files& group, const Poll& poll) {
  if (group.paths.empty()) refuse("source lists no files.");
  const std::optional<RawFormat>& raw = group.raw ? group.raw : source.raw;
  const std::vector<ScannedFile> scanned =
      scan_files(group.paths, raw, poll, ScanDepth::arrays, source.objects);
  check_headers_alike(scanned);
  const std::vector<ArrayInfo>& first = scanned[0].arrays;
  const std::string expected = names_in(scanned[0]);
  std::map<std::string, std::size_t> members;
  for (const ArrayInfo& info : first) {
    members[info.name] = arrays_.size();
    std::string& name = arrays_.emplace_back().name;
    arrays_.back().first_file = std::ssize(files_);
    name = first.size() > 1 ? concat(group.name, '.', info.name) : group.name;
    if (group.name.empty()) name = info.name;
  }
  const std::optional<int> rows_along = group.one_sample ? std::nullopt : source.sample_axis;
  std::uint64_t digest = digest_of(group.name);
  std::map<Array*, std::vector<FileArray>> to_be_read;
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
      if (!array.problem.empty()) continue;
      try {
        const std::int64_t number = std::ssize(files_) - 1;
        const std::optional<int> axis = sample_axis_of(file, info, rows_along, raw, is_static(source, array));
        if (source.readings.contains(array.name)) {
          to_be_read[&array].push_back({{.path = file.file.path, .info = info}, number, 0, axis});
        } else {
          append_segment(array, files_, number, info, axis);
        }
      } catch (const FormatError& error) {
        array.problem = error.what();  // It matters only if a field asks for this array.
      }
    }
  }
  for (auto& [array, stored] : to_be_read) {
    if (array->problem.empty()) fill(*array, source, std::move(stored));
  }
  if (const std::int64_t skipped = skipped_bytes(scanned[0], raw); skipped > 0)
    digest = digest_of(concat(skipped), digest);
  fingerprint_ += digest;  // A sum, since the order of a dict's entries means nothing.
}

}  // namespace fastshard
