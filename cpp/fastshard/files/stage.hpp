#pragma once

#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "fastshard/files/file_version.hpp"

namespace fastshard {

struct StageOptions {
  std::string folder;  // Empty for no staging.
  std::int64_t limit = std::numeric_limits<std::int64_t>::max();
};

struct StageProgress {
  std::int64_t files = 0;
  std::int64_t staged_files = 0;
  std::int64_t staged_bytes = 0;
  std::int64_t copied_bytes = 0;  // By this process.
  bool finished = true;
  std::string problem;  // Why some files are read from their source.
};

// Copies the wanted files to a local folder in the background, and says which copies can be used.
class Stage {
 public:
  Stage(const std::vector<FileInfo>& files, const std::vector<std::int64_t>& wanted,
        const StageOptions& options);
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  ~Stage();

  // Whether there is a copy. After `recheck`, the next call looks whether the source has changed,
  // unless that is an object: a request for each would cost more than the copies save.
  bool has(std::int64_t file) const;
  bool has_all() const;
  FileInfo copy_of(std::int64_t file) const;
  void recheck();
  void distrust(std::int64_t file, const std::string& reason);
  StageProgress progress() const;

 private:
  struct State;
  std::shared_ptr<State> state_;  // Shared with the threads, which a stalled source may hold up.
};

}  // namespace fastshard
