// Joins the places of each scene's bands, in order and as they arrive, so that a large scene never holds
// those of all its bands.
#pragma once

#include <map>
#include <mutex>

#include "fastshard/patches/band_scan.hpp"

namespace fastshard {

class BandJoiner {
 public:
  explicit BandJoiner(PlaceIndex& index) : index_(index) {}

  // Thread-safe. `rows` is where the scene's last band ends.
  void add(const Band& band, std::int64_t rows, ScenePlaces found);

 private:
  struct Unfinished {
    std::int64_t joined = 0;                                             // Where the next band starts.
    std::map<std::int64_t, std::pair<std::int64_t, ScenePlaces>> early;  // By their start, with their end.
    std::vector<PlaceSetBuilder> builders;                               // The allowed places come last.
  };

  PlaceIndex& index_;
  std::mutex mutex_;
  std::map<std::int64_t, Unfinished> unfinished_;
};

}  // namespace fastshard
