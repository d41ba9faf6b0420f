// The members of archives that the core parses itself. Each counts as a file, and is read through its
// archive.
#pragma once

#include "fastshard/files/shard_set.hpp"
#include "fastshard/format/archive_index.hpp"

namespace fastshard {

// What members that have no header are taken for.
enum class MemberForm : std::uint8_t { arrays, bytes, number };

// Some members of one archive, described.
struct MemberArrays {
  struct Entry {
    const ArchiveMember* member;
    std::int64_t kind;
  };

  // Only members whose header is not in the index are read. Throws FormatError.
  MemberArrays(std::string archive, std::pair<std::int64_t, std::int64_t> described_version,
               std::shared_ptr<const ArchiveIndex> members, std::string chosen, MemberForm taken_for,
               const std::optional<RawFormat>& raw, const ReadBytes& read);

  // Where in the archive, or among `numbers`, one of its kind's arrays lies.
  ArrayInfo placed(std::int64_t entry, ArrayInfo info) const;

  std::string path;
  std::pair<std::int64_t, std::int64_t> version;
  std::shared_ptr<const ArchiveIndex> index;
  std::string names;  // Each is followed by a NUL.
  MemberForm form;
  std::vector<Entry> entries;
  // Members that are alike share one. It has the path of the first, and offsets within a member.
  std::vector<ScannedFile> kinds;
  std::shared_ptr<std::vector<std::int64_t>> numbers;
};

}  // namespace fastshard
