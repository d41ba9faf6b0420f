#pragma once

#include "fastshard/assembly/gpu_plan.hpp"
#include "fastshard/cuda/job_writer.hpp"

namespace fastshard {

// Takes the jobs that the GPU is to run off one thread's assembly, and writes them into the batch's parcel.
// The assembler calls it for each sample, in the order of these functions.
class GpuPart {
 public:
  GpuPart(const GpuPlan& plan, cuda::Parcel& parcel, std::int64_t lot, const Kernels& kernels)
      : plan_(plan), draft_(parcel, lot), writer_(draft_, kernels), dense_(parcel.targets.size()) {}

  bool makes(std::size_t output) const { return plan_.makes(output); }
  void begin(const Pick& pick, const Regions& regions);
  // A stand-in for scratch memory, for a sample that is not made in its place.
  std::byte* allocate_dense(std::size_t output, std::int64_t bytes);
  // Whether the host need not read the operand's box, which then has a stand-in for its view.
  bool holds(std::size_t input, Operand& operand);
  void take(const PreparedDataset& prepared, std::span<Job> jobs, const Operand* operands, Loan& loan);
  // BatchLayout::settle.
  void settle(const BatchLayout& layout, std::int64_t sample, std::size_t output, std::byte* dense);

  void end_round(Lease& lease) { stager_.run(lease); }
  void finish() { draft_.finish(); }

 private:
  struct Found {
    std::optional<GpuPlan::Origin> origin;  // Once its source is set.
    std::optional<cuda::Residency::Piece> piece;
  };

  std::int64_t* strides_of(std::size_t input) { return &strides_[input * most_axes_]; }
  cuda::Spot spot_of(std::size_t output, const std::byte* target) const;
  GpuPlan::Origin provide(const PreparedDataset& prepared, std::size_t input, const Operand& operand,
                          Loan& loan);
  void fill_with(cuda::Stage stage, const Element& element, int size, std::int64_t times, std::int64_t pitch,
                 std::int64_t bytes, const cuda::Spot& target);

  const GpuPlan& plan_;
  cuda::Draft draft_;
  cuda::JobWriter writer_;
  cuda::BoxStager stager_;
  cuda::MoveBuilder moves_;
  const GpuPlan::OfDataset* dataset_ = nullptr;  // These are of the sample in hand.
  std::vector<Found> found_;
  std::vector<cuda::Source> sources_;
  std::vector<cuda::Spot> dense_;
  Shape strides_;
  std::size_t most_axes_ = 0;
  BatchLayout::Settling settling_;
};

// Assembler::assemble, into a parcel. It leaves one that has too little room marked as full.
BytesRead assemble_for_gpu(const Assembler& assembler, const GpuPlan& plan, Assembly assembly,
                           cuda::Parcel& parcel, std::int64_t lot, Lease& lease);

}  // namespace fastshard
