#include "fastshard/cpu/field_program.hpp"

#include <unordered_map>

#include "fastshard/cpu/stacker.hpp"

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

FieldProgram::FieldProgram(FieldLayout layout, const Input& input, const Augment& augment,
                           const Kernels& kernels, const FieldProgram* earlier)
    : layout_(std::move(layout)),
      region_(input.region),
      kernels_(kernels),
      id_(next_id++),
      augmented_(layout_.is_augmented()) {
  const Segment& segment = region_.array->segments[0];
  Shape counts(region_.axes.size());
  std::ranges::transform(region_.axes, counts.begin(), &Region::Axis::count);
  Shape strides = segment.strides;
  if (layout_.stack != nullptr || !segment.c_order || segment.big_endian) {  // Its boxes are copied first.
    strides = dense_strides(counts, size_of(layout_.stored));
    if (layout_.stack != nullptr) fill_stacked_strides(counts, layout_, strides.data());
    usual_packed_ = region_.indexed;
  }
  for (int axis = 0; axis < std::ssize(strides); ++axis) {
    if (region_.axes[axis].count() > 1) usual_strides_.emplace_back(axis, strides[axis]);
  }
  for (std::uint64_t bits = 0; bits < (augmented_ ? 1U << orientation_bits : 1U); ++bits) {
    const int orientation = orientation_of(augment, bits);
    std::shared_ptr<const Sweeps>& sweeps = usual_[orientation];
    if (sweeps) continue;
    sweeps =
        std::make_shared<Sweeps>(layout_, orientation, region_,
                                 BoxView{nullptr, strides.data(), usual_packed_}, layout_.stored, kernels);
    if (earlier != nullptr && earlier->usual_[orientation] && *earlier->usual_[orientation] == *sweeps)
      sweeps = earlier->usual_[orientation];
    scalar_ = scalar_ || sweeps->scalar();
    scratch_bytes_ = std::max(scratch_bytes_, sweeps->scratch_bytes());
  }
  if (std::ranges::any_of(input.motions,
                          [](const Motion& motion) { return motion.cut >= 0 || motion.picture.pad > 0; }))
    padder_ = std::make_unique<Padder>(layout_, input, kernels);
}

const Sweeps& FieldProgram::cached(const BoxView& view, int orientation, bool padded) const {
  SweepCache& cache = sweep_cache;
  cache.key.assign({id_, 2 * orientation + (padded ? 1 : 0), static_cast<std::int64_t>(view.packed)});
  for (const auto& [axis, stride] : usual_strides_) cache.key.push_back(view.strides[axis]);
  const auto [entry, added] = cache.entries.try_emplace(cache.key, layout_, orientation, region_, view,
                                                        padded ? padder_->type() : layout_.stored, kernels_);
  if (added) cache.bytes += entry->second.table_bytes();
  return entry->second;
}

void FieldProgram::trim_cache() {
  if (sweep_cache.bytes > max_cached_bytes) sweep_cache = {};
}

}  // namespace fastshard
