#include "fastshard/pipeline/workshop.hpp"

#include "fastshard/kernels/dispatch.hpp"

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

}  // namespace

Workshop::Workshop(View view, const LoaderOptions& given, std::shared_ptr<Meter> given_meter)
    : options(checked(given)),
      assembler(std::move(view), options.augment, select_kernels()),
      stored_order(options.block_size > 0 ? assembler.view().stored_order() : std::vector<std::int64_t>{}),
      memory(assembler, options, std::ssize(stored_order) * 8),
      meter(given_meter ? std::move(given_meter) : std::make_shared<Meter>()),
      executor(options.threads),
      read_pool(memory.stretch_samples * assembler.stored_bytes(), memory.stretches) {
  const std::int64_t batch = memory.batch_bytes / assembler.output_bytes();
  for (const TensorType& type : assembler.types())
    batch_pools.emplace_back(batch * type.bytes(), memory.batch_buffers());
}

void Workshop::fill_indices(const Span& span, std::int64_t first, std::span<std::int64_t> indices) const {
  if (span.given) {
    std::copy_n(span.given->begin() + first, indices.size(), indices.begin());
    return;
  }
  span.plan->fill(span.position + first, indices);
  if (stored_order.empty()) return;
  for (std::int64_t& index : indices) index = index < 0 ? ~stored_order[~index] : stored_order[index];
}

std::int64_t Workshop::allocated_bytes() const {
  std::int64_t bytes = read_pool.allocated_bytes() + memory.fixed_bytes;
  for (const BufferPool& pool : batch_pools) bytes += pool.allocated_bytes();
  if (memory.inflated_bytes == 0) return bytes;
  for (const auto& dataset : assembler.view().datasets()) bytes += dataset->reader().inflated_bytes();
  return bytes;
}

}  // namespace fastshard
