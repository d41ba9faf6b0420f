#pragma once

#include "fastshard/cuda/draft.hpp"

namespace fastshard::cuda {

// A box that kernels can read.
struct Source {
  Spot first;
  BoxView view;  // For its strides alone.
};

// Copies boxes into a parcel: only their elements, in the stored type and this machine's byte order. They
// keep the order in which they lie in memory, so that the host moves whole runs and the GPU does the turning.
class BoxStager {
 public:
  // The copy is made by `run`, until which the view must last. `strides` has room for each axis.
  Source stage(Draft& draft, const Box& box, const BoxView& view, std::int64_t* strides);
  void run(Lease& lease);
  void clear();

 private:
  struct Side {
    std::int64_t count;
    std::int64_t stride;
    const std::int64_t* indices;  // Null for 0, 1, 2, ...
  };
  struct Copy {
    const std::byte* from;
    std::byte* to;
    std::int64_t bytes;
    std::int64_t run_bytes;
    std::size_t first_side;  // They go from the inside out.
    std::size_t sides;
    int swapped_size;
  };

  static std::byte* gather(const Side* side, std::size_t levels, std::int64_t run_bytes,
                           const std::byte* from, std::byte* to);

  std::vector<Side> sides_;
  std::vector<Copy> copies_;
};

}  // namespace fastshard::cuda
