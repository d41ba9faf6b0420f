#pragma once

#include "fastshard/base/executor.hpp"
#include "fastshard/files/answer_room.hpp"
#include "fastshard/pipeline/buffer_pool.hpp"
#include "fastshard/pipeline/memory_plan.hpp"
#include "fastshard/pipeline/meter.hpp"
#include "fastshard/pipeline/schedule.hpp"

namespace fastshard {

// What all of a loader's streams and threads share. It lives until the last of them has gone.
struct Pipeline {
  Pipeline(const Collection& collection, const LoaderOptions& given, std::shared_ptr<Meter> given_meter);

  // The collection's indices of the span's samples from `first` on, complemented for repeats.
  void fill_indices(const Span& span, std::int64_t first, std::span<std::int64_t> indices) const;
  // The same for a whole step, which may be a budget's.
  std::vector<std::int64_t> indices_of(const std::shared_ptr<const EpochPlan>& plan, std::int64_t step) const;
  // With what their draws depend on. `indices` is room for them.
  Picks picks(const Span& span, std::int64_t first, std::span<std::int64_t> indices) const;
  std::int64_t allocated_bytes() const;

  const LoaderOptions options;  // Under a budget, batch size and block size count whole batches.
  const Assembler assembler;
  // Block shuffle walks a subset in stored order, so that its reads stay close together.
  const std::vector<std::int64_t> stored_order;
  const std::string obstacle_to_stacking = options.batch_size > 1 ? assembler.form().obstacle_to_stacking()
                                                                  : "";
  const std::shared_ptr<const GpuPlan> gpu;  // Null unless batches are made on one.
  const MemoryPlan memory;
  AnswerRoom answers{memory.answer_bytes * options.streams};
  const std::shared_ptr<Meter> meter;
  Executor executor;
  std::deque<BufferPool> batch_pools;  // One per output, so that holding a label does not hold its image.
  BufferPool read_pool;
  BufferPool copy_pool{0, options.threads};  // For shared samples. It counts among the fixed bytes.
  std::atomic<std::int64_t> peak_bytes = 0;
};

}  // namespace fastshard
