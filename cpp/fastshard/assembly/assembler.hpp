#pragma once

#include "fastshard/assembly/fixed_rows.hpp"
#include "fastshard/assembly/plain_sequences.hpp"

namespace fastshard {

// Turns picks into output tensors. Serves both single samples and the pipeline. Thread-safe.
class Assembler {
 public:
  // Without a `pattern` it is for single samples. The CPU makes what a `preferred` back end declines.
  Assembler(Collection collection, const Augment& augment, const Kernels& kernels,
            const std::optional<AccessPattern>& pattern = {}, const Backend* preferred = nullptr,
            const Collation& collation = {}, const Grouping* budget = nullptr);

  const Collection& collection() const { return collection_; }
  const Kernels& kernels() const { return cpu_.kernels(); }
  const BatchForm& form() const { return *form_; }
  const std::vector<TensorType>& types() const { return types_; }  // Of a sample, or of a packed row.
  // One for each distinct dataset.
  const std::vector<std::unique_ptr<const PreparedDataset>>& prepared_datasets() const { return prepared_; }
  const std::vector<const PreparedDataset*>& prepared_of() const { return prepared_of_; }
  // Of the costliest sample, or of a typical row where they vary, with the cache of all.
  const StoreCosts& costs() const { return costs_; }
  // False if no store ever does. Asking each of a thousand takes longer than a batch.
  bool reads_ahead_when_warm() const { return reads_ahead_when_warm_; }
  DecodedCache& cache() const { return context_.cache->get(context_.cache_bytes); }
  ChunkMemory* chunk_memory() const { return context_.chunks.get(); }        // Null without chunked arrays.
  PictureMemory* picture_memory() const { return context_.pictures.get(); }  // Null without pictures.
  std::int64_t max_inputs() const { return max_inputs_; }
  std::int64_t output_bytes() const { return output_bytes_; }  // The most, per row of a batch.
  std::int64_t scratch_bytes() const { return scratch_bytes_; }
  std::int64_t prefetch_distance() const { return prefetch_distance_; }  // In samples.
  // How many slots a lease for a whole batch needs; 0 if there are too many files to hold at once.
  std::int64_t lease_slots() const {
    return context_.lease_slots > ShardReader::max_mappings / 2 ? 0 : context_.lease_slots;
  }

  // Calls visit(prepared dataset, pick, draw) for one of the picks.
  template <class Visit>
  void with_draw(const Picks& picks, std::int64_t at, const Visit& visit) const {
    const Pick found = pick(picks, at);
    const PreparedDataset& prepared = *prepared_of_[found.dataset];
    Draw draw = prepared.regions.draw(found, picks.epoch_key);
    if (!picks.pieces.empty()) draw.piece = picks.pieces[at];
    visit(prepared, found, draw);
  }
  // Sets `drawn`, if the collection changes with the epoch or batches need a layout, and what goes with it.
  void resolve(Picks& picks, std::int64_t epoch) const;

  // A lease with slots is left for the caller to verify. Call arm_fault_guard first.
  BytesRead assemble(const Assembly& assembly, Lease& lease) const;
  // All of it in the calling thread, verified. For batches that need no layout.
  void read(std::span<const std::int64_t> indices, std::span<std::byte* const> batch, std::uint64_t epoch_key,
            std::int64_t epoch = 0) const;
  // The same for picks whose indices have been checked.
  void read(const Picks& picks, std::span<std::byte* const> batch) const;
  void read(const BatchLayout& layout, std::span<std::byte* const> batch) const;

 private:
  class Round;

  Pick pick(const Picks& picks, std::int64_t at) const {
    Pick found = picks.drawn.empty() ? collection_.pick(picks.indices[at]) : picks.drawn[at];
    if (picks.first_visit) found.visit = *picks.first_visit + at;
    return found;
  }
  // Returns how many samples from `first` on it has written.
  std::int64_t run_round(const Assembly& assembly, std::int64_t first, Lease& lease, BytesRead& bytes) const;

  Collection collection_;
  CpuBackend cpu_;
  std::vector<const Backend*> backends_;
  StoreContext context_;
  std::vector<std::unique_ptr<const PreparedDataset>> prepared_;
  std::vector<const PreparedDataset*> prepared_of_;  // For each of the collection's datasets.
  std::unique_ptr<const BatchForm> form_;
  std::vector<TensorType> types_;
  std::unique_ptr<const FixedRows> fixed_rows_;  // These two if the data is like that.
  std::unique_ptr<const PlainSequences> plain_sequences_;
  bool reads_ahead_when_warm_ = false;
  StoreCosts costs_;
  std::int64_t max_inputs_ = 0;
  std::int64_t max_views_ = 1;
  std::int64_t max_jobs_ = 0;    // Of a sample.
  std::int64_t jobs_ahead_ = 1;  // From a job to the one that it prefetches.
  std::int64_t output_bytes_ = 0;
  std::int64_t scratch_bytes_ = 0;
  std::int64_t prefetch_distance_ = 1;
};

}  // namespace fastshard
