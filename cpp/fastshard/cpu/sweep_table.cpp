#include "fastshard/cpu/sweep_table.hpp"

#include <unordered_map>

namespace fastshard {
namespace {

constexpr std::int64_t max_cached_bytes = 4 << 20;

struct SweepCache {
  struct Hash {
    std::size_t operator()(const Shape& key) const {
      return std::hash<std::string_view>()(
          {reinterpret_cast<const char*>(key.data()), key.size() * sizeof key[0]});
    }
  };

  std::unordered_map<Shape, Sweeps, Hash> entries;
  std::int64_t bytes = 0;
  Shape key;
};

thread_local SweepCache sweep_cache;
std::atomic<std::int64_t> next_id = 0;

}  // namespace

SweepTable::SweepTable(const Recipe& recipe, const BoxView& usual, const Kernels& kernels,
                       const SweepTable* earlier)
    : recipe_(recipe), kernels_(kernels), id_(next_id++), usual_packed_(usual.packed) {
  for (int axis = 0; axis < std::ssize(recipe.region->axes); ++axis) {
    if (recipe.region->axes[axis].count() > 1) usual_strides_.emplace_back(axis, usual.strides[axis]);
  }
  for (int orientation = 0; orientation < orientations; ++orientation) {
    if ((recipe.orientations >> orientation & 1) == 0) continue;
    std::shared_ptr<const Sweeps>& sweeps = usual_[orientation];
    sweeps = std::make_shared<Sweeps>(recipe.moving(orientation, false), orientation, *recipe.region, usual,
                                      kernels);
    if (earlier != nullptr && earlier->usual_[orientation] && *earlier->usual_[orientation] == *sweeps)
      sweeps = earlier->usual_[orientation];
    scalar_ = scalar_ || sweeps->scalar();
    table_bytes_ += sweeps->table_bytes();
    scratch_bytes_ = std::max(scratch_bytes_, sweeps->scratch_bytes());
  }
}

const Sweeps& SweepTable::cached(const BoxView& view, int orientation, bool padded) const {
  SweepCache& cache = sweep_cache;
  cache.key.assign({id_, 2 * orientation + (padded ? 1 : 0), static_cast<std::int64_t>(view.packed)});
  for (const auto& [axis, stride] : usual_strides_) cache.key.push_back(view.strides[axis]);
  if (const auto found = cache.entries.find(cache.key); found != cache.entries.end()) return found->second;
  const Sweeps& added = cache.entries
                            .try_emplace(cache.key, recipe_.moving(orientation, padded), orientation,
                                         *recipe_.region, view, kernels_)
                            .first->second;
  cache.bytes += added.table_bytes();
  return added;
}

void SweepTable::trim_cache() {
  if (sweep_cache.bytes > max_cached_bytes) sweep_cache = {};
}

}  // namespace fastshard
