// With patches, each stored row is a scene, and a cutter says where in which scene each sample lies.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace fastshard {

class Scenes;
struct Array;
struct Avoided;

inline constexpr int max_cut_axes = 4;

using PerCut = std::array<std::int64_t, max_cut_axes>;  // For each cut axis, in stored order.

struct Patch {
  std::int64_t scene = 0;
  PerCut origin = {};  // It may overhang.
};

// The least room between any patch and the edges of its scene. It is negative where one overhangs.
struct Margins {
  PerCut before;
  PerCut after;
};

// Immutable.
class Cutter {
 public:
  virtual ~Cutter() = default;

  virtual std::int64_t size() const = 0;  // Samples in an epoch.
  // A pure function. `epoch_key` stands for seed and epoch, and `key` for those, the sample and the visit.
  virtual Patch patch(std::int64_t sample, std::uint64_t epoch_key, std::uint64_t key) const = 0;
  virtual std::int64_t samples_per_scene() const = 0;  // Typically.
  virtual std::uint64_t fingerprint() const = 0;
  virtual Margins margins() const = 0;  // It looks at all scenes.
  virtual bool is_random() const { return false; }

  // The rest is for keeping the rules under a warp.
  virtual const Array* focus_array() const { return nullptr; }
  // The element that `patch` centres on, if it does.
  virtual std::optional<PerCut> focused(std::int64_t /*sample*/, std::uint64_t /*epoch_key*/,
                                        std::uint64_t /*key*/) const {
    return std::nullopt;
  }
  // One for each Avoid. The first call scans their arrays.
  virtual std::shared_ptr<const std::vector<Avoided>> avoided() const = 0;
};

struct PatchSize {
  std::vector<std::int64_t> extents;
  std::string letters = {};  // One for each extent. Empty for the last axes other than C.
};

struct Cutting {
  PatchSize size;
  // Called once, by the Dataset, whose Scenes outlive the cutter.
  std::function<std::shared_ptr<const Cutter>(const Scenes&)> make;
};

}  // namespace fastshard
