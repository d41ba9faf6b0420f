#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace fastshard {

// Memory that returns to its pool when the last owner lets go. It may outlive the pool.
using Buffer = std::shared_ptr<std::byte>;

// Reuses buffers, since the page faults of a fresh one cost more than filling it. Thread-safe.
class BufferPool {
 public:
  // Buffers are at least `usual_size`, so that a short one serves a full batch next time. Unless they
  // are `inherited`, a forked child does not have them.
  BufferPool(std::int64_t usual_size, std::int64_t most_kept, bool inherited = true);
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;
  ~BufferPool() { close(); }

  Buffer acquire(std::int64_t size);
  std::int64_t allocated_bytes() const;
  // Frees the idle buffers, and the others as they come back.
  void close();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace fastshard
