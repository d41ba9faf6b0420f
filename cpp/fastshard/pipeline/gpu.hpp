#pragma once

#include "fastshard/pipeline/loader.hpp"

namespace fastshard {

namespace cuda {
class Launcher;
}  // namespace cuda

using CudaStream = void*;  // A cudaStream_t or a CUstream.

// What a loader with GpuOptions holds on its GPU, for all its streams. Only the threads that take batches
// call the driver, and what they launch is ordered on the CUDA stream that they name.
//
//   auto gpu = std::make_shared<Gpu>(loader, allocate);
//   GpuStream stream(gpu, {loader.plan(0)});
//   while (auto batch = stream.next()) stream.make(*batch, addresses_for(*batch), cuda_stream);
class Gpu {
 public:
  // Gives memory on the GPU, for use on the stream of the batch in hand. It is let go of once it is idle.
  using Allocate = std::function<Buffer(std::int64_t bytes)>;

  Gpu(const Loader& loader, Allocate allocate);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  // Waits for the GPU, and lets go of all memory. Call it after closing the streams.
  void close();

 private:
  friend class GpuStream;
  struct Blocks;
  struct PinnedParcel;

  std::shared_ptr<cuda::Parcel> parcel_for(std::int64_t rows);
  void send_ahead(const Batch& batch);
  void make(Batch& batch, std::span<const std::uint64_t> outputs, CudaStream stream);
  void make_room(std::int64_t rows, CudaStream stream);
  std::vector<std::size_t> unproven_in(cuda::Parcel& parcel) const;

  std::shared_ptr<Pipeline> pipeline_;
  const GpuPlan& plan_;
  Allocate allocate_;
  std::shared_ptr<Blocks> blocks_;
  std::mutex mutex_;  // For all below.
  Buffer resident_;
  Buffer working_;
  std::int64_t working_rows_ = -1;
  bool has_proven_any_ = false;
  std::unique_ptr<cuda::Launcher> launcher_;  // Null once it is closed.
  int depth_ = fork_depth();
};

// A Stream whose batches are made on a GPU.
class GpuStream {
 public:
  GpuStream(std::shared_ptr<Gpu> gpu, const Route& route);
  GpuStream(const GpuStream&) = delete;
  GpuStream& operator=(const GpuStream&) = delete;
  ~GpuStream() { close(); }

  void feed(std::vector<std::int64_t> indices, std::int64_t epoch, std::int64_t step, std::int64_t position);
  // The batch has its shapes, and no buffers.
  std::optional<Batch> next(const Poll& poll = {});
  // Launches the kernels that write it. `outputs` has an address for each field, aligned to 8 bytes, whose
  // memory the stream may write, or 0 to leave one out. The first batch of each recipe is also made on the
  // host, and a difference throws.
  void make(Batch& batch, std::span<const std::uint64_t> outputs, CudaStream stream);
  bool failed() const { return stream_.failed(); }
  bool close();

 private:
  std::optional<Batch> taken(std::optional<Batch> batch);
  void supply();

  std::shared_ptr<Gpu> gpu_;
  Stream stream_;
  bool is_fed_;
  std::mutex mutex_;                   // For all below, since any thread may close it.
  std::deque<std::int64_t> fed_rows_;  // Of the batches that still lack a parcel.
  std::int64_t supplied_ = 0;          // And not yet taken.
  std::optional<Batch> ahead_;
  bool closed_ = false;
  int depth_ = fork_depth();
};

}  // namespace fastshard
