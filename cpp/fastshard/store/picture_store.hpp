#pragma once

#include "fastshard/store/store.hpp"

namespace fastshard {

// The decoded pictures that the stores of one loader keep, in each process.
struct PictureMemory {
  struct Decoded {
    std::vector<std::unique_ptr<std::byte[]>> memory;
    const std::byte* data = nullptr;
    std::int64_t row_stride = 0;
  };

  LruCache<Decoded>& cache() { return per_process.get(bytes); }

  // These two may change until the first use.
  std::int64_t bytes = 0;
  bool keeps_all = false;  // Otherwise only those that several samples share.
  PerProcess<LruCache<Decoded>> per_process;
};

// Reads a picture's bytes ahead, and decodes the part that a box needs, or all of it to be kept.
std::unique_ptr<const Store> open_picture_store(const Files& files, const Array& array,
                                                StoreContext& context);

}  // namespace fastshard
