// Keeps scans' results in a folder that any number of processes share. Nothing that goes wrong with the
// folder is an error: the scan is simply done again.
#pragma once

#include <functional>

#include "fastshard/patches/index.hpp"

namespace fastshard {

// Called now and then with the share of a scan that is done. It may throw, which is how Ctrl-C gets through.
using ScanProgress = std::function<void(double)>;

struct IndexCache {
  std::string folder;
  std::int64_t max_bytes = std::int64_t{1} << 30;  // Those used longest ago make room.
  double patience = 60;  // Seconds for which another process's scan may stand still before we do our own.

  // Of processes that ask the same at once, one scans while the others follow its progress.
  PlaceIndex get(const std::string& question, const std::function<PlaceIndex(const ScanProgress&)>& scan,
                 const ScanProgress& progress) const;
  Starts get_starts(const std::string& question, const std::function<Starts(const ScanProgress&)>& scan,
                    const ScanProgress& progress) const;
};

}  // namespace fastshard
