#pragma once

#include "fastshard/assembly/info.hpp"
#include "fastshard/recipe/backend.hpp"

namespace fastshard {

// One dataset of a collection, made ready for one loader: its regions, their stores and its fields' programs.
struct PreparedDataset {
  // Each recipe goes to the first back end that takes it. `earlier` is one that is likely to be alike, or
  // null.
  PreparedDataset(const Dataset& dataset, const Augment& augment, std::span<const Backend* const> backends,
                  const AccessPattern& pattern, StoreContext& context, const PreparedDataset* earlier);
  PreparedDataset(const PreparedDataset&) = delete;
  PreparedDataset& operator=(const PreparedDataset&) = delete;

  const Dataset& dataset;
  const Regions regions;
  const InfoWriter info;
  std::vector<std::shared_ptr<const Store>> stores;             // For each input.
  std::vector<std::unique_ptr<const Program>> programs;         // For each recipe.
  std::array<std::vector<const Program*>, Draw::kinds> chosen;  // As the regions choose recipes.
  std::vector<TensorType> types;                                // For each output.
  StoreCosts costs;                                             // Of all inputs together.
  std::int64_t needed_bytes = 0;                                // In the boxes of a sample.
  std::int64_t scratch_bytes = 0;
  bool has_info = false;
  std::vector<std::string> scalar_work;  // That moves elements one by one, described for the user.

 private:
  void compile(std::span<const Backend* const> backends, const PreparedDataset* earlier);
};

}  // namespace fastshard
