#pragma once

#include <map>

#include "fastshard/files/segments.hpp"

namespace fastshard {

// The files behind some described arrays, each noted once.
class DescribedFiles {
 public:
  // Adds the files to `files`. Throws if one has changed since it was described.
  DescribedFiles(const std::vector<DescribedArray>& arrays, std::vector<FileInfo>& files, const Poll& poll,
                 const Objects& objects);

  std::uint64_t digest() const { return digest_; }
  // Each array's Array::content. Call it before `take`.
  std::vector<std::uint64_t> contents(const std::vector<DescribedArray>& arrays,
                                      const std::vector<FileInfo>& files, const Poll& poll) const;
  // Consumes the descriptions.
  std::vector<FileArray> take(const DescribedArray& described, std::optional<int> sample_axis) const;

 private:
  std::map<const chunks::Description*, std::pair<std::int64_t, std::int64_t>> places_;  // File, first part.
  std::uint64_t digest_ = 0;
};

}  // namespace fastshard
