#include "fastshard/pipeline/buffer_pool.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <new>
#include <vector>

#include "fastshard/base/process.hpp"
#include "fastshard/files/direct_read.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t huge_page = 2 << 20;
constexpr std::int64_t smallest_mapped = 128 << 10;
constexpr std::align_val_t line_alignment{64};

struct Block {
  std::byte* data;
  std::int64_t size;
  bool mapped = true;
};

Block map_block(std::int64_t size) {
  static const std::int64_t page = sysconf(_SC_PAGESIZE);
  const std::int64_t length = (size + page - 1) / page * page;
  const std::int64_t slack = size >= huge_page ? huge_page : 0;  // To align it, and then given back.
  void* mapping = mmap(nullptr, length + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  auto* data = static_cast<std::byte*>(mapping);
  if (slack == 0) return {data, size};
  const auto lead = static_cast<std::int64_t>(-reinterpret_cast<std::uintptr_t>(mapping) % huge_page);
  if (lead > 0) munmap(data, lead);
  munmap(data + lead + length, slack - lead);
  madvise(data + lead, length, MADV_HUGEPAGE);
  return {data + lead, size};
}

void release(const Block& block) {
  if (block.mapped) {
    munmap(block.data, block.size);
  } else {
    ::operator delete(block.data, line_alignment);
  }
}

Block allocate(std::int64_t size, bool inherited) {
  if (inherited && size < smallest_mapped)
    return {static_cast<std::byte*>(::operator new(size, line_alignment)), size, false};
  const Block block = map_block(size);
  if (inherited || keep_from_children(block.data, size)) return block;
  release(block);
  throw std::bad_alloc();
}

}  // namespace

struct BufferPool::State {
  void take_back(const Block& block) {
    if (depth == fork_depth()) {  // In a forked child the lock may be held for ever.
      const std::lock_guard lock(mutex);
      if (buffers <= most_kept) {
        idle.push_back(block);
        return;
      }
      --buffers;
      bytes -= block.size;
    } else if (!inherited) {
      return;  // The child may have something else at that address.
    }
    release(block);
  }

  std::int64_t usual_size = 0;
  std::int64_t most_kept = 0;
  bool inherited = true;
  int depth = fork_depth();
  std::mutex mutex;
  std::vector<Block> idle;
  std::int64_t buffers = 0;
  std::atomic<std::int64_t> bytes = 0;
};

BufferPool::BufferPool(std::int64_t usual_size, std::int64_t most_kept, bool inherited)
    : state_(std::make_shared<State>()) {
  state_->usual_size = usual_size;
  state_->most_kept = most_kept;
  state_->inherited = inherited;
}

Buffer BufferPool::acquire(std::int64_t size) {
  const std::lock_guard lock(state_->mutex);
  std::vector<Block>& idle = state_->idle;
  state_->usual_size = std::max(state_->usual_size, size);
  for (; !idle.empty() && idle.back().size < size; idle.pop_back()) {
    release(idle.back());
    --state_->buffers;
    state_->bytes -= idle.back().size;
  }
  if (idle.empty()) {
    idle.push_back(allocate(state_->usual_size, state_->inherited));
    ++state_->buffers;
    state_->bytes += state_->usual_size;
  }
  const Block block = idle.back();  // The latest is the likeliest to be in a cache.
  idle.pop_back();
  return {block.data, [state = state_, block](std::byte*) { state->take_back(block); }};
}

std::int64_t BufferPool::allocated_bytes() const { return state_->bytes; }

void BufferPool::close() {
  std::vector<Block> idle;
  {
    const std::lock_guard lock(state_->mutex);
    state_->most_kept = 0;
    idle.swap(state_->idle);
  }
  for (const Block& block : idle) state_->take_back(block);
}

}  // namespace fastshard
