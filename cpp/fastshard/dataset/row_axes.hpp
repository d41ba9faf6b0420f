#pragma once

#include <map>

#include "fastshard/dataset/cutter.hpp"
#include "fastshard/dataset/placing.hpp"
#include "fastshard/dataset/varying.hpp"

namespace fastshard {

class Stack;

// The array of that name; the only one if `name` is empty. `argument` is what asked for it.
const Array& find_array(const ShardSet& shards, const std::string& name, std::string_view argument);

// The axes of an array's rows, as a sample sees them.
struct RowAxes {
  std::string letters;
  bool certain = false;  // False for a default that nothing confirms.
  Shape extents;         // The patch's on cut axes, and the largest on varying ones.
  std::vector<int> cut;  // For each axis, its place among the cut axes, or -1.
  std::vector<std::optional<Varying>> varying = {};  // For each axis.
  std::vector<OnGrid> on_grid = {};                  // For each axis.
  const Stack* stack = nullptr;                      // If the array is one.
};

// Names the axes of a dataset's arrays, and finds those that patches cut.
class Layouts {
 public:
  // `given` is by array name. Of the `arrays`, the first with the most axes says which are cut.
  Layouts(std::map<std::string, std::string> given, std::span<const Array* const> arrays,
          const PatchSize* size);

  RowAxes of(const Array& array) const;
  // In stored order. Empty without patches.
  const PatchSize& patch() const { return patch_; }
  const Array& scene_array() const { return *scene_array_; }

 private:
  std::string letters_of(const Array& array) const;

  std::map<std::string, std::string> given_;
  std::string uncut_letters_;  // The default for rows that the patch leaves no room for a C in.
  PatchSize patch_;
  const Array* scene_array_;
};

}  // namespace fastshard
