#pragma once

#include "fastshard/sample/part.hpp"

namespace fastshard {

// Among hundreds of datasets, a sample's Part has left the caches since its last use, and each pointer into
// it waits for the one before. This lists where they lead, so that all can be fetched at once.
class HotLines {
 public:
  HotLines() = default;
  // One for each of the view's datasets. Few of them stay cached, and get no list.
  explicit HotLines(std::span<const Part* const> parts);

  // For a pick a little after the one at `at`.
  void prefetch(std::span<const Pick> picks, std::int64_t at) const {
    if (lists_.empty() || at + 2 >= std::ssize(picks)) return;
    for (const void* line : std::span(lists_).subspan(picks[at + 2].dataset * width_, width_))
      __builtin_prefetch(line, 0, 2);
  }

 private:
  std::vector<const void*> lists_;
  std::int64_t width_ = 0;
};

}  // namespace fastshard
