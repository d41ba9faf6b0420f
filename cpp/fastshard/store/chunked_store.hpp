#pragma once

#include "fastshard/store/store.hpp"

namespace fastshard {

namespace chunks {
struct SharedChunks;
}

// The chunks that the stores of one loader keep, in each process.
class ChunkMemory {
 public:
  explicit ChunkMemory(std::int64_t bytes);
  ChunkMemory(const ChunkMemory&) = delete;
  ChunkMemory& operator=(const ChunkMemory&) = delete;
  ~ChunkMemory();

  chunks::SharedChunks& shared();
  std::int64_t held_bytes();
  std::int64_t decoded_bytes();  // Ever.
  void clear();

  ChunkBudget budget;  // May change until the first use.

 private:
  struct State;
  std::unique_ptr<PerProcess<State>> state_;
};

// For arrays whose elements must be decoded or unpacked. A thread decodes what its sample needs, and
// shares the chunks that other samples need too. Reading ahead fetches them as they are stored.
std::unique_ptr<const Store> open_chunked_store(const Files& files, StoreContext& context);

// Throws if a file with one of the box's chunks has changed.
void require_unchanged_chunks(const Files& files, const Box& box);

// For arrays that the process holds anyway.
class MemoryStore : public Store {
 public:
  BoxView view(const Box& box, Loan& loan) const override {
    loan.bytes_read += box.region->bytes;
    return BoxView::in_place(box.segment->memory.get(), box);
  }
  bool serves_in_place() const override { return true; }
  bool locate(const Region& region, std::span<const std::int64_t> rows, const std::byte** data,
              Lease& /*lease*/) const override {
    locate_rows(region, rows, data,
                [](std::int64_t, const Segment& segment) { return segment.memory.get(); });
    return true;
  }
  StoreCosts costs(const Region& region, const AccessPattern& /*pattern*/) const override {
    return {.sample_bytes = region.bytes};
  }
};

}  // namespace fastshard
