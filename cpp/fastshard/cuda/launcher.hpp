#pragma once

#include "fastshard/base/cuda_driver.hpp"
#include "fastshard/cuda/parcel.hpp"

namespace fastshard::cuda {

// Throws unless this build has the kernels.
void require_kernels();

// Pinned memory for one parcel at a time.
struct PinnedBlock {
  PinnedBlock(int own_gpu, std::int64_t size);
  PinnedBlock(const PinnedBlock&) = delete;
  PinnedBlock& operator=(const PinnedBlock&) = delete;
  ~PinnedBlock();

  void wait_until_sent() const;

  int gpu;
  std::int64_t bytes;
  void* memory = nullptr;
  Handle arrived = nullptr;   // An event, after its latest copy.
  std::uint64_t sending = 0;  // Numbers that copy, if it is of the present parcel.
  int depth = fork_depth();
};

// Sends parcels to a GPU on a stream of its own, and launches their kernels on the caller's. So a batch is
// ordered like any work of that stream, while the next one's copy overlaps the model.
//
// Each copy waits for the kernels that last read its slot, and a block is reused only after its copy. That
// holds the host to a few batches ahead of the GPU, even if the caller never synchronises.
class Launcher {
 public:
  static constexpr int slots = 2;

  // Addresses on the GPU.
  struct Memory {
    std::uint64_t resident = 0;
    std::uint64_t working = 0;  // The slots, and then the scratch memory.
    std::int64_t slot_bytes = 0;
  };

  explicit Launcher(int gpu);
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  ~Launcher();

  void refuse_capture(Handle stream) const;
  // Earlier work on `stream` may still use that memory. Call `wait` before the old is freed.
  void use(const Memory& memory, Handle stream);
  // Unless the sealed parcel is in a slot already.
  void send(const Parcel& parcel, PinnedBlock& block);
  void launch(const Parcel& parcel, PinnedBlock& block, std::span<const std::uint64_t> outputs,
              Handle stream);
  // For all that has been sent and launched.
  void wait() const;
  void fetch(std::uint64_t from, std::span<std::byte> to) const;

 private:
  struct Slot {
    Handle consumed = nullptr;  // An event, after the latest kernels that read it.
    std::uint64_t sending = 0;
  };

  int slot_of(const Session& session, const Parcel& parcel, PinnedBlock& block);

  int gpu_;
  const std::vector<Handle>* functions_;
  Handle copies_ = nullptr;  // The stream.
  Handle marker_ = nullptr;  // An event for any use.
  Memory memory_;
  std::array<Slot, slots> slots_;
  std::uint64_t sendings_ = 0;
  int last_launched_ = 0;
  int depth_ = fork_depth();
};

}  // namespace fastshard::cuda
