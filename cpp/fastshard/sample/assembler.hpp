#pragma once

#include "fastshard/sample/field_program.hpp"
#include "fastshard/sample/lease.hpp"
#include "fastshard/sample/view.hpp"

namespace fastshard {

// Samples to write to consecutive places of a batch.
struct Assembly {
  // Indices into the view, complemented for repeats. Those past `count` are only prefetched.
  std::span<const std::int64_t> indices;
  std::int64_t count = 0;
  std::span<std::byte* const> batch;  // One buffer per output.
  std::int64_t first_slot = 0;
  std::uint64_t draw_key = 0;
  std::optional<std::int64_t> position = {};  // Of the first sample in its pass, where repeats must differ.
  // Per sample and input, bytes that have been read already, or null. Empty if there are none.
  std::span<const std::byte* const> loaded = {};
  bool stream = false;
  std::int64_t part = 0;
  std::int64_t parts = 1;
};

// Turns stored samples into output tensors. Serves both single samples and the pipeline. Thread-safe.
class Assembler {
 public:
  Assembler(View view, const Augment& augment, const Kernels& kernels);

  const View& view() const { return view_; }
  const Kernels& kernels() const { return kernels_; }
  const std::vector<TensorType>& types() const { return types_; }
  std::int64_t max_inputs() const { return max_inputs_; }
  std::int64_t output_bytes() const { return output_bytes_; }  // Per sample.
  std::int64_t stored_bytes() const { return stored_bytes_; }  // At most, per sample.
  std::int64_t scratch_bytes() const { return scratch_bytes_ + dense_bytes_; }
  std::int64_t prefetch_distance() const { return prefetch_distance_; }  // In samples.
  bool can_share_samples() const { return dense_bytes_ == 0; }           // Among threads.
  // How many slots a lease for a whole batch needs; 0 if there are too many files to hold at once.
  std::int64_t lease_slots() const { return lease_slots_; }
  // Work that moves elements one by one, described for the user.
  const std::vector<std::string>& scalar_work() const { return scalar_work_; }

  // A lease with slots is left for the caller to verify. Call arm_fault_guard first.
  void assemble(const Assembly& assembly, Lease& lease) const;
  // All of it in the calling thread, verified.
  void read(std::span<const std::int64_t> indices, std::span<std::byte* const> batch,
            std::uint64_t draw_key) const;

 private:
  struct Part {  // One of the view's datasets.
    const Dataset* dataset;
    std::vector<std::optional<FieldProgram>> programs;
    std::vector<std::int64_t> first_slots;  // Per input.
    Size slack;
  };
  struct Sample;
  struct Input;

  void add_part(const Dataset& dataset);
  void assemble_some(const Assembly& assembly, std::int64_t first, std::int64_t count, Lease& lease) const;
  void write(const Assembly& assembly, std::int64_t slot, const Sample& sample, const Sample* upcoming,
             std::byte* scratch, Seam* seams) const;

  View view_;
  Augment augment_;
  const Kernels& kernels_;
  std::vector<Part> parts_;
  std::vector<TensorType> types_;
  std::vector<std::int64_t> type_bytes_;
  std::vector<std::string> scalar_work_;
  std::int64_t max_inputs_ = 0;
  std::int64_t output_bytes_ = 0;
  std::int64_t stored_bytes_ = 0;
  std::int64_t scratch_bytes_ = 0;
  std::int64_t dense_bytes_ = 0;
  std::int64_t prefetch_distance_ = 1;
  std::int64_t lease_slots_ = 0;
};

}  // namespace fastshard
