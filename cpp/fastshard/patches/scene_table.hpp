// Lays the scenes end to end, each as long as its weight, and finds which one holds a point.
#pragma once

#include "fastshard/patches/scan.hpp"

namespace fastshard {

class SceneTable {
 public:
  struct Entry {
    std::int64_t scene;
    PerCut extent;
    std::int64_t start;
    std::int64_t weight;
  };

  // A scene of weight 0 is left out. Like neighbours share an entry, as the rows of one file do.
  template <class Weigh>
  SceneTable(const Scenes& scenes, const Weigh& weight_of) {
    for (std::int64_t scene = 0, next = -1; scene < scenes.count(); ++scene) {
      const PerCut extent = extent_of(scenes, scene);
      const std::int64_t weight = weight_of(scene, extent);
      if (weight == 0) continue;
      if (scene != next || extent != groups_.back().extent || weight != groups_.back().weight)
        groups_.push_back({scene, extent, total_, weight});
      total_ += weight;
      ++count_;
      next = scene + 1;
    }
  }

  std::int64_t total() const { return total_; }
  std::int64_t count() const { return count_; }

  Entry find(std::int64_t point) const {
    const Entry& group = std::ranges::upper_bound(groups_, point, {}, &Entry::start)[-1];
    const std::int64_t member = (point - group.start) / group.weight;
    return {group.scene + member, group.extent, group.start + member * group.weight, group.weight};
  }

 private:
  std::vector<Entry> groups_;
  std::int64_t total_ = 0;
  std::int64_t count_ = 0;
};

}  // namespace fastshard
