#pragma once

#include "fastshard/assembly/batch_layout.hpp"
#include "fastshard/cpu/backend.hpp"

namespace fastshard {

// The fast case of assembly for short sequences, such as documents. Where each field is one run of a
// sequence's rows, samples differ only in their addresses and lengths, and need no jobs.
class PlainSequences {
 public:
  // Null unless the data is like that. `datasets` has one entry for each of the collection's datasets.
  static std::unique_ptr<const PlainSequences> find(const Collection& collection,
                                                    const std::vector<const PreparedDataset*>& datasets,
                                                    const CpuBackend& cpu);

  // Writes some samples from `first` on, and returns how many: 0 if the stores do not have them in place.
  std::int64_t run(const Assembly& assembly, std::int64_t first, Lease& lease, BytesRead& bytes) const;

 private:
  struct Source {  // Of one field, in one dataset.
    const Store* store;
    const Input* input;
    const VaryingProgram* program;
    Varying steps;
    std::size_t output;
    std::int64_t row_elements;
    std::int64_t element_bytes;
  };
  struct Run {
    const Source* source;
    std::int64_t elements;
    std::byte* target;
  };
  struct Memory;

  PlainSequences(const Collection& collection, const std::vector<const PreparedDataset*>& datasets,
                 const Kernels& kernels)
      : collection_(collection), prepared_(datasets), kernels_(kernels) {}
  static std::vector<Source> sources_of(const PreparedDataset& prepared, const CpuBackend& cpu);
  bool locate(const Assembly& assembly, Interval samples, std::size_t field, Lease& lease,
              Memory& memory) const;
  void finish(const Assembly& assembly, std::int64_t sample, Memory& memory) const;

  const Collection& collection_;
  const std::vector<const PreparedDataset*>& prepared_;
  const Kernels& kernels_;
  std::vector<std::vector<Source>> sources_;  // By dataset.
};

}  // namespace fastshard
