#include "fastshard/assembly/prepared_dataset.hpp"

#include "fastshard/store/spanning_store.hpp"

namespace fastshard {
namespace {

// A region whose boxes may lie anywhere in the array's rows.
Region anywhere_in(const Array& array) {
  std::vector<Region::Axis> axes(array.row_shape.size() + 1, {{0, 1}, {}, 0});
  axes[0].moving = -1;
  return {array, std::move(axes)};
}

// As many rows as an input's boxes have, among all those that a sample could draw.
Region spread_over_steps(const Input& input, const StepRange& steps) {
  std::vector<Region::Axis> axes = input.region.axes;
  axes[0] = {{steps.low, steps.high - steps.low + 1}, {0}};
  return {*input.region.array, std::move(axes)};
}

// The inputs of one array share a store, and what that keeps counts once.
struct SharedStore {
  StoreCosts add(const Input& input, const AccessPattern& pattern) {
    const Array& array = *input.region.array;
    StoreCosts own = store->costs(input.typical(), pattern);
    if (input.region.varies) own.sample_bytes += own.sample_bytes / 2;  // What finds no room is read later.
    if (array.chunked && input.drawn_steps)
      own.chunks = store->costs(spread_over_steps(input, *input.drawn_steps), pattern).chunks;
    if (inputs++ > 0) {
      own.least_cache_bytes = own.wanted_cache_bytes = own.chunks.indexes = own.pictures.all = 0;
      if (array.chunked && inputs == 2)
        all_chunk_bytes = store->costs(anywhere_in(array), pattern).chunks.all;
      for (const auto bytes : {&ChunkCosts::all, &ChunkCosts::shared})
        own.chunks.*bytes = std::clamp<std::int64_t>(all_chunk_bytes - counted.*bytes, 0, own.chunks.*bytes);
    }
    counted += own.chunks;
    return own;
  }

  std::shared_ptr<const Store> store;
  int inputs = 0;
  std::int64_t all_chunk_bytes = 0;
  ChunkCosts counted;
};

// Of a sample's boxes. One that draws a warp has other inputs than one that does not, and none has both.
struct SampleBytes {
  void add(const Input& input, std::int64_t bytes) {
    plain += input.for_unwarped || !input.parts.empty() ? bytes : 0;
    warped += input.for_warped || !input.parts.empty() ? bytes : 0;
  }
  std::int64_t most() const { return std::max(plain, warped); }

  std::int64_t plain = 0;
  std::int64_t warped = 0;
};

AccessPattern pattern_for(const Input& input, const Dataset& dataset, AccessPattern pattern) {
  const RangeIndex& rows = input.region.array->rows;
  pattern.rows_per_sample = static_cast<double>(input.is_static ? rows.size() : rows.total()) /
                            static_cast<double>(std::max<std::int64_t>(dataset.size(), 1));
  return pattern;
}

}  // namespace

PreparedDataset::PreparedDataset(const Dataset& dataset, const Augment& augment,
                                 std::span<const Backend* const> backends, const AccessPattern& pattern,
                                 StoreContext& context, const PreparedDataset* earlier)
    : dataset(dataset),
      regions(dataset, augment, context.single_samples),
      info(dataset, regions),
      types(regions.types()) {
  context.rows_are_shared =
      dataset.cutter() != nullptr || dataset.options().window > dataset.options().stride;
  std::map<const Array*, SharedStore> by_array;
  std::int64_t copied_bytes = 0;
  SampleBytes held;
  SampleBytes lent;
  for (const Input& input : regions.inputs()) {
    const Array& array = *input.region.array;
    const auto [entry, first] = by_array.try_emplace(&array);
    if (first) {
      std::unique_ptr<const Store> store = open_store(dataset.files(), array, context);
      entry->second.store = input.region.runs ? open_spanning_store(std::move(store)) : std::move(store);
    }
    stores.push_back(entry->second.store);
    if (!input.is_covered) {  // A cover has about as much room as its parts take if they are read apart.
      const StoreCosts own = entry->second.add(input, pattern_for(input, dataset, pattern));
      held.add(input, own.sample_bytes);
      if (own.copies) lent.add(input, input.region.bytes);
      costs += own;
    }
    if (!input.parts.empty()) continue;
    if (input.for_unwarped) needed_bytes += input.typical().bytes;
    const auto odd = std::ranges::find_if(array.segments, [&](const Segment& segment) {
      return (!segment.c_order && !input.geometry) || segment.big_endian;
    });
    if (odd == array.segments.end() || array.pictures) continue;
    copied_bytes = std::max(copied_bytes, input.region.bytes);
    if (first) {
      scalar_work.push_back(dataset.shards().files()[odd->file].path +
                            " is not in C order and native byte order; `fastshard reshard` converts it");
    }
  }
  costs.sample_bytes = held.most();
  compile(backends, earlier);
  for (const auto& program : programs) {
    scratch_bytes =
        std::max(scratch_bytes, lent.most() + copied_bytes + costs.pictures.working + program->scratch_bytes);
  }
  has_info = std::ranges::any_of(dataset.outputs(), [](const auto& output) { return !output.layout; });
}

void PreparedDataset::compile(std::span<const Backend* const> backends, const PreparedDataset* earlier) {
  for (const Recipe& recipe : regions.recipes()) {
    const bool has_earlier = earlier != nullptr && programs.size() < earlier->programs.size();
    const Program* const alike = has_earlier ? earlier->programs[programs.size()].get() : nullptr;
    std::unique_ptr<const Program>& program = programs.emplace_back();
    for (auto backend = backends.begin(); !program; ++backend) program = (*backend)->compile(recipe, alike);
  }
  for (int kind = 0; kind < Draw::kinds; ++kind) {
    for (const std::size_t recipe : regions.chosen(kind)) chosen[kind].push_back(programs[recipe].get());
  }
  for (std::size_t i = 0; i < chosen[0].size(); ++i) {
    const std::string slow = regions.fragments()[i].label + " takes elements that lie too far apart for SIMD";
    if (chosen[0][i]->scalar && (scalar_work.empty() || scalar_work.back() != slow))
      scalar_work.push_back(slow);
  }
}

}  // namespace fastshard
