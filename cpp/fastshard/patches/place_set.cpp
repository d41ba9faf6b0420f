#include "fastshard/patches/place_set.hpp"

#include <algorithm>
#include <utility>

#include "fastshard/sampling/random.hpp"

namespace fastshard {

std::int64_t PlaceSet::at(std::int64_t rank) const {
  const auto run = std::ranges::upper_bound(runs_, rank, {}, &Run::end_rank);
  const std::int64_t first = run == runs_.begin() ? 0 : run[-1].end_rank;
  const std::int64_t weight = run->end_rank - first;
  if (weight == run->length) return run->start + rank - first;
  return run->start + static_cast<std::int64_t>(__int128_t{rank - first} * run->length / weight);
}

void PlaceSetBuilder::add(const PlaceSet& set) {
  std::int64_t rank = 0;
  for (const PlaceSet::Run& run : set.runs())
    add_stretch({run.start, run.length, run.end_rank - std::exchange(rank, run.end_rank)});
}

void PlaceSetBuilder::add_stretch(const Stretch& stretch) {
  append(stretch);
  while (std::ssize(stretches_) > max_runs_) {
    least_weight_ *= 2;
    for (const Stretch& old : std::exchange(stretches_, {})) append(old);
  }
}

void PlaceSetBuilder::append(const Stretch& stretch) {
  if (!stretches_.empty()) {
    Stretch& last = stretches_.back();
    const std::int64_t weight = last.weight + stretch.weight;
    if (last.start + last.length == stretch.start && last.length + stretch.length == weight) {
      last = {last.start, weight, weight};
      return;
    }
    if (last.weight < least_weight_) {
      const std::uint64_t coin = derive_key(derive_key(key_, stretch.start), weight);
      if (static_cast<std::int64_t>(coin % weight) < stretch.weight) last = stretch;
      last.weight = weight;
      return;
    }
  }
  stretches_.push_back(stretch);
}

PlaceSet PlaceSetBuilder::finish() const {
  std::vector<PlaceSet::Run> runs;
  runs.reserve(stretches_.size());
  std::int64_t rank = 0;
  for (const Stretch& stretch : stretches_)
    runs.push_back({stretch.start, stretch.length, rank += stretch.weight});
  return PlaceSet(std::move(runs));
}

}  // namespace fastshard
