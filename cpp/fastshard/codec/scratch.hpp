#pragma once

#include <memory>

#include "fastshard/codec/filter.hpp"

namespace fastshard::codec {

// Uninitialised memory that a thread uses again and again.
class Scratch {
 public:
  // What was there before is lost.
  Room get(std::size_t size) {
    if (size > size_ || !bytes_) {
      bytes_.reset();
      bytes_.reset(new std::byte[size]);
      size_ = size;
    }
    return {bytes_.get(), size};
  }

  // One large chunk must not cost each thread its size for ever.
  void trim() {
    if (size_ > (4 << 20)) bytes_.reset();
  }

 private:
  std::unique_ptr<std::byte[]> bytes_;
  std::size_t size_ = 0;
};

}  // namespace fastshard::codec
