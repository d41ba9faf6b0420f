#pragma once

#include <map>

#include "fastshard/dataset/collection.hpp"
#include "fastshard/prepare/moments.hpp"

namespace fastshard {

struct StatisticsOptions {
  struct PerField {
    double nodata = std::numeric_limits<double>::quiet_NaN();
    bool count_labels = false;
  };
  std::vector<PerField> fields;  // One for each of the collection's outputs.
  int threads = 1;
  std::int64_t memory = std::numeric_limits<std::int64_t>::max();
  std::int64_t rank = 0;
  std::int64_t world_size = 1;
  bool joint = false;  // Whether a position that is missing in one field is skipped in all.
};

// One rank's share of the statistics. The samples are cut into sections by their number and size alone, and
// the sections are merged in order, so neither threads nor ranks change a bit of the result.
struct PartialStatistics {
  std::vector<std::int64_t> channels;                        // Per field.
  std::vector<Moments> moments;                              // Per section, field and channel.
  std::vector<std::map<std::int64_t, std::int64_t>> labels;  // Per field.
};

// A stored element counts once for each field, however tiles and windows overlap, and padding never.
// `progress` is called on the calling thread with the number of samples done, and may throw.
PartialStatistics summarise(const Collection& collection, const StatisticsOptions& options,
                            const std::function<void(std::int64_t)>& progress = {});

// The sections of all ranks, in order, to one entry for each of `channels`.
std::vector<Moments> merge_sections(std::span<const Moments> moments, std::size_t channels);

}  // namespace fastshard
