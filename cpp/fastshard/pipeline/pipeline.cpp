#include "fastshard/pipeline/pipeline.hpp"

#include "fastshard/kernels/dispatch.hpp"
#include "fastshard/store/chunked_store.hpp"

namespace fastshard {
namespace {

LoaderOptions checked(LoaderOptions options) {
  if (options.batch_size < 1 || options.world_size < 1 || options.threads < 0 || options.block_size < 0) {
    refuse("batch_size and world_size must be positive, and threads and block_size not negative.");
  }
  // Only another thread can be given up on.
  if (options.timeout_seconds > 0) options.threads = std::max(options.threads, 1);
  return options;
}

Collection drawn(Collection collection, const LoaderOptions& options) {
  if (!collection.changes_with_epoch()) return collection;
  return collection.drawn(
      options.drawing.value_or(collection.drawing_for(options.seed, options.shuffle, options.block_size)));
}

}  // namespace

Pipeline::Pipeline(Collection collection, const LoaderOptions& given, std::shared_ptr<Meter> given_meter)
    : options(checked(given)),
      assembler(drawn(std::move(collection), options), options.augment, select_kernels(),
                access_pattern(options)),
      stored_order(options.block_size > 0 ? assembler.collection().stored_order()
                                          : std::vector<std::int64_t>{}),
      memory(assembler, options, std::ssize(stored_order) * 8),
      meter(given_meter ? std::move(given_meter) : std::make_shared<Meter>()),
      executor(options.threads),
      read_pool(memory.read_buffer_bytes, memory.read_groups * options.streams) {
  for (const auto& prepared : assembler.prepared_datasets()) {
    if (!prepared->dataset.shards().is_remote()) continue;
    meter->watch(prepared->dataset.shards().traffic());
    answers.watch(prepared->dataset.shards().traffic());
  }
  assembler.cache().set_capacity(memory.cache_bytes);
  if (ChunkMemory* chunks = assembler.chunk_memory()) chunks->budget = memory.chunks;
  const std::int64_t batch = memory.batch_bytes / assembler.output_bytes();
  for (const TensorType& type : assembler.types())
    batch_pools.emplace_back(batch * type.bytes(), memory.batch_buffers() * options.streams);
}

void Pipeline::fill_indices(const Span& span, std::int64_t first, std::span<std::int64_t> indices) const {
  if (span.given) {
    std::copy_n(span.given->begin() + first, indices.size(), indices.begin());
    return;
  }
  span.plan->fill(span.position + first, indices, assembler.kernels().scramble);
  if (stored_order.empty()) return;
  for (std::int64_t& index : indices) index = index < 0 ? ~stored_order[~index] : stored_order[index];
}

Picks Pipeline::picks(const Span& span, std::int64_t first, std::span<std::int64_t> indices) const {
  fill_indices(span, first, indices);
  return {indices, epoch_key(options.seed, span.epoch, Purpose::augmentation),
          span.given && span.position >= 0 ? std::optional(span.position + first) : std::nullopt,
          assembler.collection().picks(indices, span.epoch)};
}

std::int64_t Pipeline::allocated_bytes() const {
  std::int64_t bytes = read_pool.allocated_bytes() + memory.fixed_bytes;
  for (const BufferPool& pool : batch_pools) bytes += pool.allocated_bytes();
  if (ChunkMemory* chunks = assembler.chunk_memory()) bytes += chunks->held_bytes();
  return bytes + assembler.cache().cost();
}

}  // namespace fastshard
