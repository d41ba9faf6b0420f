// Ways to cut scenes: give `cut(...)` as `DatasetOptions::patches`. The members are those of Python's
// classes.
#pragma once

#include "fastshard/patches/grid.hpp"
#include "fastshard/patches/index_cache.hpp"

namespace fastshard {

// Centres a share of the patches on a random element of a random one of the values in their scene.
struct Focus {
  std::string array = {};  // May be empty if there is only one.
  std::vector<double> values = {};
  double share = 1.0 / 3;
  std::optional<std::int64_t> channel = {};
};

// Allows no patch in which more than a share of the elements inside the scene are among the values.
struct Avoid {
  std::string array = {};
  std::vector<double> values = {};
  double share = 0;
  std::optional<std::int64_t> channel = {};
};

// A grid over each scene, numbered by scene and then in C order.
struct Tiles {
  PatchSize size = {};
  std::optional<PatchSize> stride = {};  // One extent without a letter serves every cut axis.
  Edge edge = Edge::flush;
  std::vector<Avoid> avoid = {};
  std::vector<Patch> places = {};  // If any, these stand in place of the grid.
};

enum class ShareBy : std::uint8_t { scene, area };

// `count` patches an epoch, at uniformly random places.
struct Patches {
  PatchSize size = {};
  std::int64_t count = 0;
  ShareBy by = ShareBy::scene;
  std::optional<Focus> focus = {};
  std::vector<Avoid> avoid = {};
  bool fixed = false;
};

// For the scan that Focus and Avoid need. None of these changes a result.
struct ScanOptions {
  int threads = 1;
  IndexCache cache = {};  // None without a folder.
  // Both are called by the thread that makes the Dataset, while it does so.
  ScanProgress progress = {};
  std::function<void(const std::string&)> warn = {};
};

Cutting cut(Tiles tiles, ScanOptions options = {});
Cutting cut(Patches patches, ScanOptions options = {});

}  // namespace fastshard
