// From the described members of archives to the segments of a ShardSet's arrays.
#include <cerrno>

#include "fastshard/files/members.hpp"
#include "fastshard/files/path_table.hpp"
#include "fastshard/files/segments.hpp"

namespace fastshard {
namespace {

using Archives = std::vector<std::shared_ptr<const MemberArrays>>;

void require_same_arrays(const Archives& archives) {
  const ScannedFile& first = archives[0]->kinds.at(0);
  const std::string expected = names_in(first);
  for (const auto& archive : archives) {
    for (const ScannedFile& kind : archive->kinds) {
      if (const std::string names = names_in(kind); names != expected) {
        throw FormatError(concat(kind.file.path, " holds ", names, ", but ", first.file.path, " holds ",
                                 expected, ". All files need the same arrays: narrow the source."));
      }
      if (kind.headerless != first.headerless && has_npy_suffix(kind.file.path)) {
        throw FormatError(concat("Only one of ", first.file.path, " and ", kind.file.path,
                                 " has a .npy header. The other may be damaged: copy the archive again."));
      }
    }
  }
}

// One array's members, in turn. Members of one sample that are alike and evenly spaced, as most in a tar are,
// become the rows of one segment: a million then cost as little to hold and to read as one large file.
class MemberWalk {
 public:
  MemberWalk(Array& array, const std::vector<FileInfo>& files, const Source& source,
             const Source::Files& group, std::string name_in_member)
      : array_(array), files_(files), source_(source), group_(group), name_(std::move(name_in_member)) {}

  void add(const MemberArrays& archive, std::int64_t file) {
    const std::optional<RawFormat>& raw = group_.raw ? group_.raw : source_.raw;
    const bool are_samples = group_.one_sample || archive.form != MemberForm::arrays;
    const std::optional<int> rows_along = are_samples ? std::nullopt : source_.sample_axis;
    std::shared_ptr<const std::byte> memory;
    if (archive.form == MemberForm::number)
      memory = {archive.numbers, reinterpret_cast<const std::byte*>(archive.numbers->data())};
    for (std::int64_t at = 0; at < std::ssize(archive.entries); ++at, ++member_) {
      if (joinable_ && at > 0 && join(archive, at)) continue;
      const ScannedFile& kind = archive.kinds[archive.entries[at].kind];
      const ArrayInfo& own = *std::ranges::find(kind.arrays, name_, &ArrayInfo::name);
      const std::optional<int> axis = sample_axis_of(kind, own, rows_along, raw, is_static(source_, array_));
      ArrayInfo info = archive.placed(at, own);
      if (source_.readings.contains(array_.name)) {
        to_be_read.push_back(
            {{.path = kind.file.path, .info = std::move(info), .memory = memory}, file, 0, axis, member_});
        continue;
      }
      Segment* segment = append_segment(array_, files_, file, info, axis, member_);
      joinable_ = segment != nullptr && source_.joins_members && !segment->deflated && !rows_along;
      if (segment != nullptr) segment->memory = memory;
    }
    array_.in_memory = memory != nullptr;
  }

  std::vector<FileArray> to_be_read;

 private:
  bool join(const MemberArrays& archive, std::int64_t at) {
    const MemberArrays::Entry& before = archive.entries[at - 1];
    const MemberArrays::Entry& own = archive.entries[at];
    const bool is_number = archive.form == MemberForm::number;
    if (own.kind != before.kind || (own.member->method != 0 && !is_number)) return false;
    Segment& last = array_.segments.back();
    const std::int64_t step = is_number ? last.strides[0] : own.member->offset - before.member->offset;
    if (last.joins_members ? step != last.strides[0] : step < std::max<std::int64_t>(last.strides[0], 1))
      return false;
    last.joins_members = true;
    last.strides[0] = step;
    ++last.shape[0];
    return true;
  }

  Array& array_;
  const std::vector<FileInfo>& files_;
  const Source& source_;
  const Source::Files& group_;
  std::string name_;
  std::int64_t member_ = 0;
  bool joinable_ = false;
};

// An object cannot be mapped, so what the inflated store would map is held: a member, not all of its archive.
void hold_stored_members(Array& array, const Archives& archives, const std::vector<FileInfo>& files) {
  if (!array.deflated && !array.interleaved) return;
  RangeIndex members;
  for (const auto& archive : archives) members.append(std::ssize(archive->entries));
  for (Segment& segment : array.segments) {
    if (segment.deflated || !files[segment.file].remote) continue;
    const std::int64_t archive = members.find(segment.member);
    const MemberArrays::Entry* first = &archives[archive]->entries[segment.member - members.start(archive)];
    const ArchiveMember& last = *first[segment.joins_members ? segment.shape[0] - 1 : 0].member;
    const std::int64_t size = last.offset + last.size - first->member->offset;
    segment.deflated = {first->member->offset, size, size, 0, 0};
    segment.offset -= first->member->offset;
  }
}

}  // namespace

void ShardSet::add_members(const Source& source, const Source::Files& group, const Poll& poll) {
  const Archives& archives = group.members;
  require_same_arrays(archives);
  std::map<std::string, std::int64_t> numbers;
  std::vector<std::string> paths;
  const std::int64_t first_file = std::ssize(files_);
  const auto labels = std::make_shared<PathTable>();
  std::uint64_t digest = digest_of(group.name);
  for (const auto& archive : archives) {
    if (numbers.try_emplace(archive->path, first_file + std::ssize(paths)).second)
      paths.push_back(archive->path);
    labels->append(archive->path + '/', archive->names);
    digest = digest_of(archive->names, digest);
    for (const ScannedFile& kind : archive->kinds) {
      if (!kind.warning.empty()) warnings_.push_back(kind.warning);
    }
    for (const MemberArrays::Entry& entry : archive->entries) bytes_ += entry.member->stored_size;
  }
  for (ScannedFile& file : scan_files(paths, {}, poll, ScanDepth::content, source.objects)) {
    digest = digest_of(concat(file.digest, ' ', file.file.stamp.size), digest);
    files_.push_back(std::move(file.file));
  }
  for (const auto& archive : archives) {
    const Stamp& stamp = files_[numbers[archive->path]].stamp;
    if (archive->version != std::pair(stamp.size, stamp.modified_ns))
      throw IoError(ENODATA, archive->path + " changed while it was being opened. Wait until it is written.");
  }
  const ScannedFile& first = archives[0]->kinds[0];
  fingerprint_ += first.headerless ? digest_of(concat(first.arrays[0].offset), digest) : digest;
  for (const ArrayInfo& info : first.arrays) {
    Array& array = arrays_.emplace_back();
    array.name = first.arrays.size() > 1 ? concat(group.name, '.', info.name) : group.name;
    if (group.name.empty()) array.name = info.name;
    array.first_file = first_file;
    array.members = labels;
    MemberWalk walk(array, files_, source, group, info.name);
    try {
      for (const auto& archive : archives) walk.add(*archive, numbers[archive->path]);
    } catch (const FormatError& error) {
      array.problem = error.what();  // It matters only if a field asks for this array.
      continue;
    }
    if (!walk.to_be_read.empty()) fill(array, source, std::move(walk.to_be_read));
    array.rows = {};
    for (const Segment& segment : array.segments) array.rows.append(segment.shape[0]);
    hold_stored_members(array, archives, files_);
  }
}

}  // namespace fastshard
