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
  // What an Info::matrix describes.
  struct Model {
    std::vector<Axis> axes;              // In stored order.
    std::array<const Input*, 2> inputs;  // Without a warp, and with one.
    const Array* array = nullptr;        // Whose reversals it undoes, if any.
    std::vector<int> own_axes = {};      // In that array, for each of `axes`.
  };

  Model model_of(std::size_t output) const;
  void write_about_field(std::size_t output, const Draw& draw, std::byte* target) const;
  void write_matrix(const Model& model, const Draw& first, std::byte* target) const;
  void undo_reversals(const Model& model, const Draw& draw, std::byte* matrix) const;

  const Dataset& dataset_;
  const Regions& regions_;
  std::map<std::size_t, Model> models_;  // By output.
};

}  // namespace fastshard
