#pragma once

#include "fastshard/cpu/sweep.hpp"
#include "fastshard/recipe/backend.hpp"

namespace fastshard {

class CpuProgram;

// Makes a field whose shape differs from sample to sample. Most such samples are one run of stored elements.
// For any other, the recipe is compiled for its shape, and kept in a cache for each thread.
class VaryingProgram {
 public:
  VaryingProgram(const Backend& owner, const Recipe& recipe, const Kernels& kernels);

  std::int64_t scratch_bytes() const;
  bool is_one_run(const Operand& operand) const;
  bool keeps_runs() const { return run_.has_value(); }  // Whether a dense box is one.
  std::int64_t elements_in(const Box& box) const;
  void run(const std::byte* source, std::int64_t elements, std::byte* target, Seam* seam,
           std::span<const std::byte> upcoming = {}) const;
  void prefetch(const std::byte* source, std::int64_t elements) const;
  // Valid until this thread's next `trim_cache`.
  const CpuProgram& sized(const Job& job) const;
  static void trim_cache();

 private:
  const Backend& owner_;
  const Recipe& recipe_;
  const Kernels& kernels_;
  std::int64_t id_;
  std::int64_t stored_size_;
  std::int64_t made_size_;
  std::optional<Conversion> run_;  // If the output has a box's elements in their order, all treated alike.
};

}  // namespace fastshard
