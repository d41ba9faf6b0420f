#pragma once

#include <map>

#include "fastshard/storage/shard_set.hpp"

namespace fastshard {

// The files behind some described arrays, each noted once, and those arrays' segments in them.
class DescribedFiles {
 public:
  // Adds the files to `files`. Throws if one has changed since it was described.
  DescribedFiles(const std::vector<DescribedArray>& arrays, std::vector<FileInfo>& files, const Poll& poll,
                 const Objects& objects);

  std::uint64_t digest() const { return digest_; }
  // Each array's Array::content. Call it before `fill`.
  std::vector<decltype(Array::content)> contents(const std::vector<DescribedArray>& arrays,
                                                 const Poll& poll) const;
  // Consumes the descriptions. Throws FormatError.
  void fill(Array& array, const DescribedArray& described, std::optional<int> sample_axis) const;

 private:
  std::vector<FileInfo>& files_;
  std::map<const chunks::Description*, std::pair<std::int64_t, std::int64_t>> places_;  // File, first part.
  std::uint64_t digest_ = 0;
};

}  // namespace fastshard
