// Reads an array as if it had the pixels of the scenes' grid, for a rule to look at.
#pragma once

#include "fastshard/patches/scene_array.hpp"

namespace fastshard {

// The stored elements that a pixel of the grid stands for. It takes after the first of them that a rule
// seeks.
enum class Pooling : std::uint8_t {
  shown,         // Those that are delivered as labels.
  reachable,     // The same, but none where no random patch comes.
  weighed,       // Those that have any weight in it.
  weighed_near,  // Or in a coarser array's pixel that a warp could blend there.
};

class GridReader {
 public:
  using IsSought = std::function<bool(double)>;

  // Nothing if the stored pixels serve as they are.
  static std::optional<GridReader> find(const Scenes& scenes, const SceneArray& array, Pooling pooling);

  // As SceneArray's, with the cut axes on the grid.
  void read(const SceneArray& array, std::int64_t scene, Shape start, Shape extent, double* values,
            std::int64_t step, const IsSought& is_sought) const;
  std::uint64_t fingerprint() const;

 private:
  struct Along {
    std::shared_ptr<const Placing> placing;  // Null for an axis that is read as it is stored.
    std::int64_t unit = 1;                   // Beyond its last multiple, nothing is found.
    std::int64_t size = 0;                   // Of a patch.
    double blur = 0;
  };

  Interval pool_of(const Along& along, const AxisPlace& place, std::int64_t pixel) const;

  Pooling pooling_ = Pooling::shown;
  std::vector<Along> axes_;
};

}  // namespace fastshard
