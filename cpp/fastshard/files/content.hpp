// Digests that recognise a described array by more than its files' sizes and first bytes, which may hold
// nothing but metadata. States and pickles keep them, so they may never change.
#pragma once

#include <span>

#include "fastshard/base/process.hpp"
#include "fastshard/chunks/description.hpp"
#include "fastshard/files/file_version.hpp"

namespace fastshard {

// A description, with its own file and then those of its parts.
struct PlacedDescription {
  const chunks::Description* description;
  const FileInfo* file;
  std::span<const FileInfo> parts;
};

// For each array, of a few KiB of its stored bytes, from places that are spread over it.
std::vector<std::uint64_t> stored_digests(const std::vector<std::vector<PlacedDescription>>& arrays,
                                          const Poll& poll);

}  // namespace fastshard
