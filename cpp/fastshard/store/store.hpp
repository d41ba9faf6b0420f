// A store serves the boxes of one array. It can be told of boxes ahead, and must serve any without that.
#pragma once

#include "fastshard/chunks/shared_copy.hpp"
#include "fastshard/store/box.hpp"
#include "fastshard/store/chunk_budget.hpp"
#include "fastshard/store/lease.hpp"

namespace fastshard {

// Data that had to be decoded, kept within one loader's memory.
using DecodedCache = LruCache<std::shared_ptr<const OpenFile>>;

// What one thread lends a store, for as long as it takes to write a few samples.
class Loan {
 public:
  Lease& lease() const { return *lease_; }
  template <class T = std::byte>
  T* allocate(std::int64_t count) {
    return reinterpret_cast<T*>(allocate_bytes(count * static_cast<std::int64_t>(sizeof(T))));
  }
  void keep(std::shared_ptr<const void> owner) { kept_.push_back(std::move(owner)); }
  std::int64_t allocated_bytes() const { return allocated_; }
  void renew(Lease* lease);
  void end() { kept_.clear(); }

  std::int64_t bytes_read = 0;  // From storage or its cache, for the statistics.
  bool staged = false;
  chunks::SharedCopy* shared = nullptr;  // Set if other threads want the same chunked box.
  const BoxView* runs = nullptr;         // As in the view that `plan` gave the box.

 private:
  std::byte* allocate_bytes(std::int64_t bytes);

  Lease* lease_ = nullptr;
  std::vector<std::byte> memory_;  // Grows between loans, to what the last one needed.
  std::int64_t allocated_ = 0;
  std::vector<std::shared_ptr<const void>> kept_;
};

// A box that will be asked for. A store that has it in memory by then sets `view`.
struct Need {
  Box box;
  BoxView* view;
};

class ChunkMemory;
class Fetch;
struct PictureMemory;

// In decoded bytes.
struct PictureCosts {
  std::int64_t working = 0;  // For a thread to decode a sample.
  std::int64_t shared = 0;   // To decode nothing twice in a pass; 0 if that takes as much as all.
  std::int64_t all = 0;      // To decode nothing again at all.
};

// What serving one region costs in memory.
struct StoreCosts {
  std::int64_t sample_bytes = 0;  // The most that one box takes, as it is held.
  bool buffered = false;          // Whether boxes are read ahead into the loader's buffers.
  bool copies = false;            // Whether each view is a copy.
  // Of the decoded cache: enough to decode nothing twice in a pass, and to decode nothing again at all.
  std::int64_t least_cache_bytes = 0;
  std::int64_t wanted_cache_bytes = 0;
  std::string example = {};  // A file that needs the cache.
  ChunkCosts chunks = {};
  PictureCosts pictures = {};

  StoreCosts& operator+=(const StoreCosts& other);
};

// Thread-safe, and usable after a fork.
class Store {
 public:
  virtual ~Store() = default;

  // Valid while the loan lasts. It may point into a mapping, so read it under the fault guard.
  virtual BoxView view(const Box& box, Loan& loan) const = 0;
  // Whether a view costs next to nothing, so that it can be asked for merely to prefetch.
  virtual bool serves_in_place() const { return false; }
  // The `data` of a region's views at many rows of its array, with any moving axis at 0. False if it cannot
  // serve them in place, with their segments' strides.
  virtual bool locate(const Region& /*region*/, std::span<const std::int64_t> /*rows*/,
                      const std::byte** /*data*/, Lease& /*lease*/) const {
    return false;
  }
  virtual StoreCosts costs(const Region& region, const AccessPattern& pattern) const = 0;
  // What storage is asked for, if the box is read alone.
  virtual std::int64_t read_bytes(const Box& box) const { return box.most_bytes(); }

  // Whether `plan` has work. `cold` says that mapped files seem not to be in the page cache.
  virtual bool reads_ahead(bool /*cold*/) const { return false; }
  // Adds to `fetch` what gets these boxes ready. They share a region, and may be reordered.
  virtual void plan(std::span<Need> /*needs*/, Fetch& /*fetch*/) const {}
  // Judges by one byte of the box, which `random` chooses.
  virtual bool looks_cached(const Box& /*box*/, std::uint64_t /*random*/) const { return true; }
};

// Store::locate, for a store that has each segment at `base(index, segment)`.
template <class Base>
void locate_rows(const Region& region, std::span<const std::int64_t> rows, const std::byte** data,
                 const Base& base) {
  const Array& array = *region.array;
  for (const std::int64_t row : rows) {
    const std::int64_t index = array.rows.find(row);
    const Segment& segment = array.segments[index];
    *data++ = base(index, segment) + Box::fixed_offset(region, segment, row - array.rows.start(index));
  }
}

// What the stores of one loader share.
struct StoreContext {
  std::shared_ptr<PerProcess<DecodedCache>> cache;
  std::int64_t cache_bytes = 0;  // At first.
  bool single_samples = false;   // Nothing is read ahead, and then one read beats a fault for each page.
  std::int64_t lease_slots = 0;  // Given out so far.
  std::shared_ptr<ChunkMemory> chunks = {};  // These two once a store needs them.
  std::shared_ptr<PictureMemory> pictures = {};
  bool rows_are_shared = false;  // Among the samples of the dataset in hand, as patches share a scene.
};

// The store that suits the array's format and the read options.
std::unique_ptr<const Store> open_store(const Files& files, const Array& array, StoreContext& context);

}  // namespace fastshard
