#include "fastshard/sample/part.hpp"

namespace fastshard {

Part::Part(const Dataset& dataset, const Augment& augment, const Kernels& kernels,
           const AccessPattern& pattern, StoreContext& context)
    : dataset(dataset), regions(dataset, augment), info(dataset, regions), types(dataset.types()) {
  std::map<const Array*, std::shared_ptr<const Store>> by_array;
  std::int64_t copied_bytes = 0;
  std::int64_t lent_bytes = 0;
  AccessPattern own_pattern = pattern;
  own_pattern.rows_per_sample = static_cast<double>(dataset.arrays()[0]->rows.total()) /
                                static_cast<double>(std::max<std::int64_t>(dataset.size(), 1));
  for (const Input& input : regions.inputs()) {
    const Array& array = *input.region.array;
    const auto [entry, first] = by_array.try_emplace(&array);
    if (first) entry->second = open_store(dataset.files(), array, context);
    stores.push_back(entry->second);
    StoreCosts own = entry->second->costs(input.region, own_pattern);
    if (own.copies) lent_bytes += input.region.bytes;
    if (!first) own.least_cache_bytes = own.wanted_cache_bytes = 0;
    costs += own;
    if (input.only_if_warped != true) needed_bytes += input.region.bytes;
    const auto odd = std::ranges::find_if(array.segments, [&](const Segment& segment) {
      return (!segment.c_order && !input.geometry) || segment.big_endian;
    });
    if (odd == array.segments.end()) continue;
    copied_bytes = std::max(copied_bytes, input.region.bytes);
    costs.copies = true;
    if (first) {
      scalar_work.push_back(dataset.shards().files()[odd->file].path +
                            " is not in C order and native byte order; `fastshard reshard` converts it");
    }
  }
  for (const Regions::FieldInput& field : regions.fields()) {
    const FieldRoutes& own = routes.emplace_back(regions, field, augment, kernels);
    types[field.output] = field.layout.type();
    scratch_bytes = std::max(scratch_bytes, lent_bytes + copied_bytes + own.scratch_bytes());
    if (own.scalar())
      scalar_work.push_back(field.layout.label + " takes elements that lie too far apart for SIMD");
  }
}

}  // namespace fastshard
