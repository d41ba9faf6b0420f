#pragma once

#include "fastshard/assembly/assembly.hpp"
#include "fastshard/assembly/prepared_dataset.hpp"
#include "fastshard/cpu/backend.hpp"

namespace fastshard {

// The fast case of assembly for small samples, such as rows of a table or windows of tokens. Where nothing
// is drawn and all datasets run the same kernels, samples differ only in their addresses, and the stores
// find many of those at once.
class FixedRows {
 public:
  // Null unless the data is like that. `datasets` has one entry for each of the collection's datasets.
  static std::unique_ptr<const FixedRows> find(const Collection& collection,
                                               const std::vector<const PreparedDataset*>& datasets,
                                               const CpuBackend& cpu);

  // Writes some samples from `first` on, and returns how many: 0 if the stores do not have them in place.
  std::int64_t run(const Assembly& assembly, std::int64_t first, Lease& lease, BytesRead& bytes) const;

 private:
  struct RowSweep {
    std::size_t input;
    std::size_t output;
    std::int64_t offset;        // In a sample's output.
    std::int64_t sample_bytes;  // Of that output.
    const Sweeps* sweeps;

    bool is_joined() const { return sweeps->joined_sample_bytes() == sample_bytes; }
    bool operator==(const RowSweep&) const = default;
  };
  struct Memory;

  FixedRows(const Collection& collection, const std::vector<const PreparedDataset*>& datasets,
            const CpuBackend& cpu);
  static std::optional<std::vector<RowSweep>> sweeps_of(const PreparedDataset& prepared,
                                                        const CpuBackend& cpu);
  bool locate(const Picks& picks, std::int64_t first, std::int64_t count, Lease& lease, Memory& memory) const;
  void write(const Assembly& assembly, std::int64_t first, std::int64_t count, Memory& memory) const;

  const Collection& collection_;
  const std::vector<const PreparedDataset*>& prepared_;
  const Kernels& kernels_;
  std::vector<RowSweep> sweeps_;
  std::int64_t inputs_;
  std::int64_t round_samples_;
  std::int64_t distance_;  // At which samples that are not joined prefetch each other.
  std::int64_t scratch_bytes_ = 0;
};

}  // namespace fastshard
