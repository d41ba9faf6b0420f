// Whether a file still holds the data that the dataset was opened on.
//
// Size, inode and modification time settle it, unless the time alone has moved, as jobs against purging
// make it do. Then the content decides: all of a small file, and probes spread over a large one.
#pragma once

#include <atomic>
#include <memory>

#include "fastshard/files/file.hpp"

namespace fastshard {

struct ContentCheck {
  static constexpr std::int64_t whole_bytes = 64 << 10;
  static constexpr std::int64_t probes = 8;
  static constexpr std::int64_t probe_bytes = 4096;

  // All of a file of up to `whole_bytes`. Else the probes, the first and last at its ends.
  static std::string read(const Descriptor& file, std::int64_t size);
  ContentCheck(std::string_view content, const Stamp& stamp);

  const std::size_t digest;
  // The latest times at which the content was found the same.
  std::atomic<std::int64_t> modified_ns;
  std::atomic<std::int64_t> changed_ns;
};

struct RemoteObject;

// A file as it was when its header was read.
struct FileInfo {
  std::string path;
  Stamp stamp;
  std::uint64_t id = 0;                             // Unique in this process.
  std::shared_ptr<ContentCheck> check = {};         // Without one, any new modification time is a change.
  std::shared_ptr<const RemoteObject> remote = {};  // If it lies in an object store.

  // Whether its time has moved, and not all of its content could be compared.
  bool accepted_on_probes() const {
    return check && check->modified_ns != stamp.modified_ns && stamp.size > ContentCheck::whole_bytes;
  }
};

// What was just read may be wrong, and the cause has been dealt with: reading again settles it.
class ReadAgain : public IoError {
 public:
  using IoError::IoError;
};

template <class Attempt>
void repeat_until_settled(const Attempt& attempt) {
  while (true) {
    try {
      return attempt();
    } catch (const ReadAgain&) {
      continue;
    }
  }
}

// Each throws an IoError that names the file. `now` is a stamp that was just taken.
void require_same_size_and_inode(const FileInfo& file, const Stamp& now);
void require_unchanged(const FileInfo& file, const Stamp& now);

}  // namespace fastshard
