#include "fastshard/pipeline/pipeline.hpp"

#include "fastshard/assembly/gpu_plan.hpp"
#include "fastshard/kernels/dispatch.hpp"
#include "fastshard/store/chunked_store.hpp"
#include "fastshard/store/picture_store.hpp"

namespace fastshard {
namespace {

LoaderOptions checked(LoaderOptions options, const Collection& collection) {
  if (options.batch_size < 1 || options.world_size < 1 || options.threads < 0 || options.block_size < 0) {
    refuse("batch_size and world_size must be positive, and threads and block_size not negative.");
  }
  // Only another thread can be given up on.
  if (options.timeout_seconds > 0) options.threads = std::max(options.threads, 1);
  if (options.collation.budget == 0) return options;
  if (options.batch_size != 1) refuse("A budget replaces batch_size. Give only one of the two.");
  if (!options.budget)
    options.budget = plan_budget(collection, options.augment, options.collation, options.block_size);
  if (options.block_size > 0) options.block_size = options.budget->largest_section();
  return options;
}

// Stores count samples, and a row may hold several.
AccessPattern pattern_of(const LoaderOptions& options, const Collection& collection) {
  const std::int64_t each = options.budget
                                ? collection.size() / std::max<std::int64_t>(options.budget->count(), 1) + 1
                                : collection.rows().typical_samples;
  AccessPattern pattern = access_pattern(options);
  pattern.batch_size *= each;
  pattern.block_size *= each;
  return pattern;
}

void follow(const std::vector<std::int64_t>& order, std::span<std::int64_t> indices) {
  if (order.empty()) return;
  for (std::int64_t& index : indices) index = index < 0 ? ~order[~index] : order[index];
}

Collection drawn(Collection collection, const LoaderOptions& options) {
  if (!collection.changes_with_epoch()) return collection;
  return collection.drawn(
      options.drawing.value_or(collection.drawing_for(options.seed, options.shuffle, options.block_size)));
}

}  // namespace

Pipeline::Pipeline(const Collection& collection, const LoaderOptions& given,
                   std::shared_ptr<Meter> given_meter)
    : options(checked(given, collection)),
      assembler(drawn(collection, options), options.augment, select_kernels(),
                pattern_of(options, collection), nullptr, options.collation, options.budget.get()),
      stored_order(options.block_size > 0 ? assembler.collection().stored_order()
                                          : std::vector<std::int64_t>{}),
      gpu(options.gpu ? std::make_shared<const GpuPlan>(assembler, *options.gpu,
                                                        batch_rows(assembler, options), options.memory)
                      : nullptr),
      memory(assembler, options, std::ssize(stored_order) * 8, gpu.get()),
      meter(given_meter ? std::move(given_meter) : std::make_shared<Meter>()),
      executor(options.threads),
      read_pool(memory.read_buffer_bytes + memory.direct.spare_bytes, memory.read_groups * options.streams,
                memory.direct.used_share == 0) {
  for (const auto& prepared : assembler.prepared_datasets()) {
    if (!prepared->dataset.shards().is_remote()) continue;
    meter->watch(prepared->dataset.shards().traffic());
    answers.watch(prepared->dataset.shards().traffic());
  }
  assembler.cache().set_capacity(memory.cache_bytes);
  if (ChunkMemory* chunks = assembler.chunk_memory()) chunks->budget = memory.chunks;
  if (PictureMemory* pictures = assembler.picture_memory()) {
    pictures->bytes = memory.picture_bytes;
    pictures->keeps_all = memory.keeps_all_pictures;
  }
  const std::int64_t batch = batch_rows(assembler, options);
  for (const std::int64_t bytes : assembler.form().row_bytes())
    batch_pools.emplace_back(batch * bytes, memory.batch_buffers() * options.streams);
}

void Pipeline::fill_indices(const Span& span, std::int64_t first, std::span<std::int64_t> indices) const {
  if (span.given) {
    std::copy_n(span.given->begin() + first, indices.size(), indices.begin());
    return;
  }
  span.plan->fill(span.position + first, indices, assembler.kernels().scramble);
  follow(stored_order, indices);
}

std::vector<std::int64_t> Pipeline::indices_of(const std::shared_ptr<const EpochPlan>& plan,
                                               std::int64_t step) const {
  std::vector<std::int64_t> indices = plan->indices_of(step);
  follow(stored_order, indices);
  return indices;
}

Picks Pipeline::picks(const Span& span, std::int64_t first, std::span<std::int64_t> indices) const {
  Picks found{indices, epoch_key(options.seed, span.epoch, Purpose::augmentation),
              span.given && span.position >= 0 ? std::optional(span.position + first) : std::nullopt};
  if (span.given || span.plan->budget() == nullptr) {
    fill_indices(span, first, indices);
    assembler.resolve(found, span.epoch);
    return found;
  }
  found.starts = {0};
  for (std::int64_t step = span.position + first; step < span.position + first + std::ssize(indices);
       ++step) {
    const std::vector<std::int64_t> own = indices_of(span.plan, step);
    if (indices.size() == 1) found.drawn.reserve(own.size());
    for (const std::int64_t index : own) found.drawn.push_back(assembler.collection().pick(index));
    found.starts.push_back(std::ssize(found.drawn));
  }
  return found;
}

std::int64_t Pipeline::allocated_bytes() const {
  std::int64_t bytes = read_pool.allocated_bytes() + memory.fixed_bytes;
  for (const BufferPool& pool : batch_pools) bytes += pool.allocated_bytes();
  if (ChunkMemory* chunks = assembler.chunk_memory()) bytes += chunks->held_bytes();
  if (PictureMemory* pictures = assembler.picture_memory()) bytes += pictures->cache().cost();
  if (gpu) bytes += gpu->pinned_bytes;
  return bytes + assembler.cache().cost();
}

}  // namespace fastshard
