// The stores of arrays that lie in their files as strided elements.
#pragma once

#include "fastshard/store/store.hpp"

namespace fastshard {

// Serves boxes from the page cache, in place.
class MappedStore : public Store {
 public:
  MappedStore(const Files& files, const Array& array, std::int64_t first_slot)
      : files_(files), array_(array), first_slot_(first_slot), by_file_(goes_by_file(array)) {}

  // How many slots of a lease it needs.
  static std::int64_t slots(const Array& array);

  BoxView view(const Box& box, Loan& loan) const override;
  StoreCosts costs(const Region& region, const AccessPattern& pattern) const override;
  bool serves_in_place() const override { return true; }
  bool locate(const Region& region, std::span<const std::int64_t> rows, const std::byte** data,
              Lease& lease) const override;
  // No read can fetch an interleaved row alone.
  bool reads_ahead(bool cold) const override { return cold && !array_.interleaved; }
  void plan(std::span<Need> needs, Fetch& fetch) const override;
  bool looks_cached(const Box& box, std::uint64_t random) const override;

 private:
  friend class InflatedStore;

  // The members of one archive share its slot, so that it is verified once for all of them.
  static bool goes_by_file(const Array& array) {
    return array.members && !array.deflated && !array.interleaved;
  }
  const std::byte* base_of(std::int64_t index, const Segment& segment, Lease& lease) const;

  const Files& files_;
  const Array& array_;
  std::int64_t first_slot_;
  bool by_file_;
};

// Reads boxes into the loader's own memory.
class ReadStore : public Store {
 public:
  explicit ReadStore(const Files& files) : files_(files) {}

  BoxView view(const Box& box, Loan& loan) const override;
  StoreCosts costs(const Region& region, const AccessPattern& pattern) const override;
  std::int64_t read_bytes(const Box& box) const override;
  bool reads_ahead(bool /*cold*/) const override { return true; }
  void plan(std::span<Need> needs, Fetch& fetch) const override;
  bool looks_cached(const Box& box, std::uint64_t random) const override;

 private:
  const Files& files_;
};

// Inflates compressed archive members whole, and serves boxes from those in place. An object that would
// have to be mapped is held whole in the same way.
class InflatedStore : public Store {
 public:
  // `uncompressed` serves the members that are stored as they are.
  InflatedStore(MappedStore uncompressed, const StoreContext& context)
      : mapped_(std::move(uncompressed)), cache_(context.cache), cache_bytes_(context.cache_bytes) {}

  BoxView view(const Box& box, Loan& loan) const override;
  StoreCosts costs(const Region& region, const AccessPattern& pattern) const override;
  bool reads_ahead(bool /*cold*/) const override { return mapped_.files_.shards().is_remote(); }
  void plan(std::span<Need> needs, Fetch& fetch) const override;

 private:
  // 0 for a segment that is mapped.
  std::int64_t held_bytes(const Segment& segment) const;
  std::shared_ptr<const OpenFile> hold(const Segment& segment) const;

  MappedStore mapped_;
  std::shared_ptr<PerProcess<DecodedCache>> cache_;
  std::int64_t cache_bytes_;
};

}  // namespace fastshard
