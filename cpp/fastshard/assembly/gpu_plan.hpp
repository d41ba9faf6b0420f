#pragma once

#include "fastshard/assembly/assembler.hpp"
#include "fastshard/assembly/gpu_options.hpp"
#include "fastshard/cuda/parcel.hpp"

namespace fastshard {

// What a loader makes on a GPU, what it keeps there, and how it spends that memory. It calls no driver, and
// no choice here changes a batch. Thread-safe.
class GpuPlan {
 public:
  // Each recipe is proven once for each way in which a box can come, overhanging or not.
  enum class Origin : std::uint8_t { streamed, resident, tensor };
  static constexpr std::size_t proofs_of_recipe = 6;
  // Beyond the queue's: one that is sent ahead, one that is launched, and one whose copy may still be under
  // way.
  static constexpr std::int64_t spare_parcels = 3;

  struct OfInput {
    bool for_gpu = false;
    bool for_host = false;
    std::shared_ptr<cuda::Residency> residency;  // Null if its boxes are always streamed.
  };
  struct OfDataset {
    std::vector<OfInput> inputs;
    std::vector<std::unique_ptr<const cuda::Program>> programs;  // For each recipe. Null if the host's.
    std::vector<std::size_t> first_proofs;
  };

  // Refuses if batches of `rows` do not fit. `host_memory` is the loader's.
  GpuPlan(const Assembler& assembler, const GpuOptions& options, std::int64_t rows, std::int64_t host_memory);

  int gpu() const { return options_.gpu; }
  bool makes(std::size_t output) const { return makes_[output] != 0; }
  const OfDataset& of(std::int64_t dataset) const { return *of_dataset_[dataset]; }
  // Whether the box need not be read.
  bool holds(std::int64_t dataset, std::size_t input, const Box& box) const;
  bool reads_host_arrays() const { return reads_host_arrays_; }
  void forget() const;

  cuda::Parcel::Room room_for(std::int64_t rows) const;
  // Of the slots and the scratch memory. Refuses if that leaves the batches no room.
  std::int64_t working_bytes(std::int64_t rows) const;
  std::int64_t arena_bytes() const { return arena_->bytes; }
  std::int64_t resident_bytes() const { return arena_->resident; }
  std::int64_t host_bytes() const { return host_bytes_; }  // Of its tables.
  std::int64_t slab_bytes() const { return arena_->bytes > 0 ? arena_->slab_bytes : 0; }
  // Sets the parcel's outputs for a batch. With `on_host`, all are made there.
  void start(cuda::Parcel& parcel, const BatchLayout* layout, std::int64_t rows, bool on_host = false) const;

  std::string describe() const;
  const std::vector<std::string>& notes() const { return notes_; }  // On what is declined or never kept.

  mutable std::vector<std::atomic<bool>> proven;
  mutable std::atomic<std::int64_t> pinned_bytes = 0;
  mutable std::atomic<std::int64_t> sent_bytes = 0;
  mutable std::atomic<std::int64_t> host_batches = 0;  // Those that did not fit their parcels.

 private:
  struct Needs {
    std::int64_t bytes = 0;
    std::int64_t scratch_bytes = 0;
  };

  void choose_outputs();
  void compile(const PreparedDataset& prepared, OfDataset& own, std::map<std::uint64_t, std::size_t>& proofs);
  void choose_arrays(const PreparedDataset& prepared, OfDataset& own);
  Needs needs_of(const PreparedDataset& prepared, const OfDataset& own, bool typical) const;
  std::int64_t least_bytes(std::int64_t rows) const;
  void share_out(std::int64_t host_memory);
  void note(const std::string& text);

  const Assembler& assembler_;
  GpuOptions options_;
  std::int64_t rows_;
  std::vector<std::uint8_t> makes_;
  std::map<const PreparedDataset*, OfDataset> datasets_;
  std::vector<const OfDataset*> of_dataset_;  // For each of the collection's.
  std::shared_ptr<cuda::Arena> arena_ = std::make_shared<cuda::Arena>();
  std::vector<std::shared_ptr<cuda::Residency>> residencies_;
  Needs typical_;  // These two of a sample.
  Needs worst_;
  std::int64_t ops_bytes_ = 0;  // Of all datasets, and the most of one.
  std::int64_t most_ops_bytes_ = 0;
  std::int64_t fill_bytes_ = 0;
  std::int64_t data_bytes_ = 0;  // That could be kept.
  std::int64_t host_bytes_ = 0;
  bool reads_host_arrays_ = false;
  std::vector<std::string> notes_;
};

}  // namespace fastshard
