#pragma once

#include "fastshard/dataset/dataset.hpp"

namespace fastshard {

// A dataset's outputs as a loader has them: with its pictures' true extents, and not the limits.
inline std::vector<Output> measured_outputs(const Dataset& dataset) {
  std::vector<Output> outputs = dataset.outputs();
  for (Output& output : outputs) {
    if (!output.layout || !output.layout->array->pictures) continue;
    measure_pictures(*output.layout);
    output.type = output.layout->type();
  }
  return outputs;
}

}  // namespace fastshard
