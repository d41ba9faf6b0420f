// Copies of shards in a node-local folder, shared by all of one user's processes.
//
// A copy is named after its source's path and version, so a changed source never matches an old copy.
// It is built as NAME.part under flock and renamed when whole. A killed process releases its lock, and
// whoever comes next takes the partial over or removes it.
#pragma once

#include <atomic>
#include <vector>

#include "fastshard/files/file_version.hpp"

namespace fastshard {

class StageFolder {
 public:
  enum class Outcome : std::uint8_t { present, in_progress_elsewhere, no_room, stopped };

  // Makes a private folder in `parent`, whose copies may total `limit` bytes.
  StageFolder(const std::string& parent, std::int64_t limit);

  // Removes abandoned partials, and copies of earlier versions of `files`.
  void tidy(const std::vector<FileInfo>& files) const;
  std::string path_of(const FileInfo& source) const;
  bool holds(const FileInfo& source) const;
  // Adds to `copied` as it goes. An object is fetched with this many `requests` at once. Throws IoError.
  Outcome copy(const FileInfo& source, const std::atomic<bool>& stop, std::atomic<std::int64_t>& copied,
               std::int64_t requests = 1) const;

 private:
  Descriptor open_ledger() const;
  bool reserve(const Descriptor& partial, std::int64_t size) const;

  std::string folder_;
  std::int64_t limit_;
};

}  // namespace fastshard
