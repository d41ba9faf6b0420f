#pragma once

#include "fastshard/cpu/source_planes.hpp"
#include "fastshard/cpu/sweep.hpp"
#include "fastshard/recipe/backend.hpp"

namespace fastshard {

// Makes a field that is warped or resized: a band of a few planes at a time, each converted while it is in
// the cache. The field's grid must be its innermost axes, in order.
class Resampler {
 public:
  // About what it holds for each thread, apart from the loader's scratch memory.
  static constexpr std::int64_t workspace_bytes = 2 << 20;

  Resampler(const Recipe& recipe, const Resampling& resampling, const Kernels& kernels);

  // The view may have any strides, and must have this machine's byte order. It owns nothing meanwhile.
  void run(const Job& job, const BoxView& view, const Transfer& transfer) const;

 private:
  // A plane of the output is one of the group's, or if it is a vector's component, a sum of two.
  struct Output {
    std::int64_t plane;
    std::int64_t channel;
    int own;
    int partner = -1;
    Recipe::Terms terms = {};
  };
  struct Group {
    PlaneGroup planes;
    std::array<Output, PlaneGroup::capacity> outputs;
    int count = 0;
    bool outside = false;  // Of the scene, along an axis that is not resampled.
  };

  std::optional<std::int64_t> offset_of(const Job& job, const BoxView& view, std::int64_t plane,
                                        std::int64_t stored_channel) const;
  bool add_plane(const Job& job, const BoxView& view, std::int64_t plane, Group& group) const;
  template <class Maker>
  void make(Maker& maker, const Group& group, const Triple& size, const Transfer& transfer) const;

  const Recipe& recipe_;
  const Resampling& resampling_;
  const ResampleKernels& kernels_;
  Conversion conversion_;
  std::vector<Axis> plane_axes_;  // Those outside the grid.
  std::int64_t planes_ = 1;
  std::int64_t channels_ = 1;
  std::int64_t planes_per_channel_ = 1;  // In a row.
};

}  // namespace fastshard
