#pragma once

#include <span>
#include <string>
#include <vector>

#include "fastshard/files/range_index.hpp"

namespace fastshard {

// Millions of paths, at eight bytes and a name each.
class PathTable {
 public:
  PathTable() = default;
  explicit PathTable(std::span<const std::string> paths);

  // `folder` ends in a slash, and each of `names` in a NUL. With `sorts`, they are put in natural order.
  void append(const std::string& folder, std::string_view names, bool sorts = false);
  void shrink_to_fit();

  std::int64_t size() const { return runs_.total(); }
  std::string path(std::int64_t file) const { return folders_[runs_.find(file)] + &names_[starts_[file]]; }
  // Each run of files has one folder.
  const RangeIndex& runs() const { return runs_; }
  const std::vector<std::string>& folders() const { return folders_; }
  std::string_view names(std::int64_t run) const;  // As `append` takes them.

 private:
  std::vector<std::string> folders_;
  RangeIndex runs_;
  std::string names_;
  std::vector<std::int64_t> starts_;
};

}  // namespace fastshard
