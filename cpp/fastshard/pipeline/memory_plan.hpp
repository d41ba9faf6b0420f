#pragma once

#include "fastshard/assembly/assembler.hpp"
#include "fastshard/pipeline/options.hpp"
#include "fastshard/store/fetch.hpp"

namespace fastshard {

inline AccessPattern access_pattern(const LoaderOptions& options) {
  return {options.batch_size, options.shuffle, options.block_size, options.threads};
}

class GpuPlan;

// The most in one of this rank's batches.
std::int64_t batch_rows(const Assembler& assembler, const LoaderOptions& options);

// How a loader spends its memory. No choice here changes a batch.
struct MemoryPlan {
  // Throws std::invalid_argument, with the arithmetic, if the least it can do with is over the limit.
  MemoryPlan(const Assembler& assembler, const LoaderOptions& options, std::int64_t order_bytes,
             const GpuPlan* gpu);

  std::int64_t batch_buffers() const { return queue + held; }
  std::int64_t total() const {
    return batch_buffers() * batch_bytes + read_groups * read_group_bytes + fixed_bytes + cache_bytes +
           chunks.total() + picture_bytes + answer_bytes;
  }
  std::string describe() const;

  std::int64_t batch_bytes;   // On the host, as they are allocated.
  std::int64_t group = 1;     // Small batches are assembled this many at a time.
  std::int64_t queue = 0;     // Batches ready or being made.
  std::int64_t lots = 1;      // Groups that may be in flight at once.
  std::int64_t portions = 1;  // Among how many threads a sample may be shared.
  std::int64_t held;          // Batches in the consumer's hands: the one it asks for and the one before.
  bool buffered;              // Whether boxes are read into buffers rather than mapped.
  bool blocks;
  bool remote;  // Whether some boxes come from an object store, and not from staged copies.
  std::int64_t read_group_samples = 0;
  std::int64_t read_group_bytes = 0;
  std::int64_t read_buffer_bytes = 0;  // The part of that which holds boxes.
  DirectReads direct;
  // Whether nothing is read ahead while the data is in the page cache. A thread then reads each sample just
  // before it assembles it, and the copy never leaves the processor's cache.
  bool reads_cached_rows_late = false;
  std::int64_t read_groups = 1;
  std::int64_t fixed_bytes;
  std::int64_t cache_bytes = 0;  // For decoded data.
  ChunkBudget chunks;
  std::int64_t picture_bytes = 0;  // Decoded.
  bool keeps_all_pictures = false;
  std::int64_t answer_bytes = 0;  // For an object store's answers on their way here.
  std::int64_t limit;

 private:
  void grow(std::int64_t& count, std::int64_t wanted, std::int64_t bytes_each);
  void lengthen_queue(const Assembler& assembler, const LoaderOptions& options, std::int64_t batch,
                      std::int64_t stored);
  // A read group stands for `each` stored bytes.
  void widen_read_window(const StoreCosts& costs, const LoaderOptions& options, std::int64_t batch,
                         std::int64_t each);
  void allow_portions(const Assembler& assembler, int threads);
  void allow_direct_reads(const Assembler& assembler);
  void allow_late_reads(const Assembler& assembler, int threads);
  void keep_pictures(const PictureCosts& costs);
  void share_out_chunks(const StoreCosts& costs, const LoaderOptions& options);
};

}  // namespace fastshard
