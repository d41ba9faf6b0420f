// A scan reads each scene once, slab by slab along the first cut axis. Of what must be decoded, it needs
// to keep only the layer of chunks that the present slab lies in.
#pragma once

#include "fastshard/dataset/scenes.hpp"

namespace fastshard {

struct ScanCache {
  ScanCache(const Scenes& scenes, const Array& array);

  // How many threads it can serve without decoding twice, if each reads that many slabs in a row.
  std::int64_t threads(std::int64_t slabs) const;

  std::int64_t layer_bytes = 0;  // The largest. 0 if nothing is decoded.
  std::int64_t layer_slabs = 1;
  std::int64_t bytes = 0;
};

}  // namespace fastshard
