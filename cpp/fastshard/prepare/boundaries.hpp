// Finds sequences in the data itself.
#pragma once

#include "fastshard/dataset/sequences.hpp"
#include "fastshard/patches/patches.hpp"

namespace fastshard {

struct Marker {
  enum class Kind : std::uint8_t {
    after,   // A sequence ends with the token.
    before,  // It starts with it.
    ids,     // Its rows have one value.
  };

  Kind kind;
  std::string array = {};  // Of one number in each row. May be empty if there is only one array.
  std::int64_t token = 0;
};

// Reads the array once, unless the cache has the answer. Each file's end ends a sequence too.
std::shared_ptr<const Boundaries> find_boundaries(const std::shared_ptr<const ShardSet>& shards,
                                                  const Marker& marker, const ScanOptions& options = {});

}  // namespace fastshard
