#pragma once

#include "fastshard/recipe/regions.hpp"

namespace fastshard {

// Writes the fields that say where a sample came from.
class InfoWriter {
 public:
  InfoWriter(const Dataset& dataset, const Regions& regions);

  void write(std::size_t output, const Pick& pick, std::int64_t source, const Draw& draw,
             std::byte* target) const;

 private:
  void write_about_field(std::size_t output, const Draw& draw, std::byte* target) const;
  void write_matrix(const Draw& draw, std::byte* target) const;

  const Dataset& dataset_;
  const Regions& regions_;
  std::vector<Axis> matrix_axes_;         // In stored order.
  std::array<const Input*, 2> inputs_{};  // Of the matrix's field, without a warp and with one.
};

}  // namespace fastshard
