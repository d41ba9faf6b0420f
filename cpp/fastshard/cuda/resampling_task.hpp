#pragma once

#include "fastshard/cuda/box_stager.hpp"
#include "fastshard/recipe/backend.hpp"

namespace fastshard::cuda {

// Writes the Resampling of one job, or of the enlarging that ends a coarsening.
class ResamplingTask {
 public:
  void describe(const Program& program, const Job& job, const Source& source);
  // From dense planes of float32.
  void describe_enlarging(const Triple& small, const Triple& size, std::int64_t planes);
  std::int64_t elements() const { return places() * std::ssize(planes_); }
  // Returns its entry, which serves to blank the result too.
  Entry add(Draft& draft, Address values, const Spot& from, const Spot& to, bool enlarges = false);

 private:
  void take(const Mapping& mapping);
  void list_planes(const Recipe& recipe, const Job& job, const BoxView& view);
  std::int64_t places() const {
    return std::int64_t{task_.sides[0].size} * task_.sides[1].size * task_.sides[2].size;
  }

  Resampling task_{};
  std::vector<Resampling::Plane> planes_;
  std::vector<AxisMap> maps_;
  std::span<const double> nodata_;
};

}  // namespace fastshard::cuda
