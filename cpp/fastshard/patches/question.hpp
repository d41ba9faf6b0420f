#pragma once

#include "fastshard/files/shard_set.hpp"

namespace fastshard {

// Of all that decides an array's values, the files' versions too. Nothing if these cannot be told.
std::optional<std::uint64_t> identity_of(const ShardSet& shards, const Array& array);

// What a scan is asked, under which its answer may be kept.
struct Question {
  // Notes an array that it reads. `identity` is called only if the answer may still be kept.
  void add(const ShardSet& shards, const Array& array,
           const std::function<std::optional<std::string>()>& identity);
  // Call it before scanning, so that any later write to the files shows.
  void settle() const;

  std::string text;
  bool may_be_kept;
  std::vector<const FileInfo*> files = {};
};

}  // namespace fastshard
