#pragma once

#include <cstdint>

namespace fastshard {

// How a loader's order has a mix take its sources' samples. By default in stored order, whatever the seed.
struct Drawing {
  std::uint64_t seed = 0;
  bool shuffle = false;
  std::int64_t run_length = 0;  // Of block shuffle; 0 without blocks.
  bool by_source = false;       // The sources come one after another, for block shuffle to cut into runs.
  bool repacks = false;  // Each epoch has other packs also without `shuffle`, as a given sampler needs.
};

// What stands at one place of an epoch.
struct Drawn {
  std::int64_t source;
  std::int64_t index;  // In that source.
  std::int64_t lap;    // How often the source has been used up before. It is the epoch of a mix within it.
};

}  // namespace fastshard
