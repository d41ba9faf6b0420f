#include "fastshard/store/store.hpp"

#include "fastshard/store/chunked_store.hpp"
#include "fastshard/store/file_stores.hpp"
#include "fastshard/store/gpu_store.hpp"
#include "fastshard/store/joining_store.hpp"
#include "fastshard/store/picture_store.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t alignment = 64;

// Follows the reader from one way of reading to another, once all files are staged.
class SwitchingStore : public Store {
 public:
  SwitchingStore(const Files& files, std::unique_ptr<const Store> mapped, std::unique_ptr<const Store> read)
      : files_(files), mapped_(std::move(mapped)), read_(std::move(read)) {}

  BoxView view(const Box& box, Loan& loan) const override { return current().view(box, loan); }
  StoreCosts costs(const Region& region, const AccessPattern& pattern) const override {
    return read_->costs(region, pattern);
  }
  bool serves_in_place() const override { return current().serves_in_place(); }
  bool locate(const Region& region, std::span<const std::int64_t> rows, const std::byte** data,
              Lease& lease) const override {
    return current().locate(region, rows, data, lease);
  }
  std::int64_t read_bytes(const Box& box) const override { return current().read_bytes(box); }
  bool reads_ahead(bool cold) const override { return current().reads_ahead(cold); }
  void plan(std::span<Need> needs, Fetch& fetch) const override { current().plan(needs, fetch); }
  bool looks_cached(const Box& box, std::uint64_t random) const override {
    return current().looks_cached(box, random);
  }

 private:
  const Store& current() const { return files_.reader().io() == Io::mmap ? *mapped_ : *read_; }

  const Files& files_;
  std::unique_ptr<const Store> mapped_;
  std::unique_ptr<const Store> read_;
};

}  // namespace

StoreCosts& StoreCosts::operator+=(const StoreCosts& other) {
  sample_bytes += other.sample_bytes;
  buffered = buffered || other.buffered;
  copies = copies || other.copies;
  least_cache_bytes += other.least_cache_bytes;
  wanted_cache_bytes += other.wanted_cache_bytes;
  chunks += other.chunks;
  pictures = {std::max(pictures.working, other.pictures.working), pictures.shared + other.pictures.shared,
              pictures.all + other.pictures.all};
  if (example.empty()) example = other.example;
  return *this;
}

void Loan::renew(Lease* lease) {
  lease_ = lease;
  if (allocated_ + alignment > std::ssize(memory_)) memory_ = std::vector<std::byte>(allocated_ + alignment);
  allocated_ = 0;
}

std::byte* Loan::allocate_bytes(std::int64_t bytes) {
  const auto aligned = [](std::byte* at) { return at + -reinterpret_cast<std::uintptr_t>(at) % alignment; };
  const std::int64_t start =
      std::exchange(allocated_, allocated_ + (bytes + alignment - 1) / alignment * alignment);
  if (allocated_ + alignment <= std::ssize(memory_)) return aligned(memory_.data()) + start;
  const std::shared_ptr<std::byte[]> more(new std::byte[bytes + alignment]);
  keep(more);
  return aligned(more.get());
}

std::unique_ptr<const Store> open_store(const Files& files, const Array& array, StoreContext& context) {
  if (array.pictures) return open_picture_store(files, array, context);
  if (array.chunked) return open_chunked_store(files, context);
  if (std::ranges::any_of(array.segments, [](const Segment& segment) { return segment.gpu >= 0; }))
    return std::make_unique<GpuStore>();
  if (array.in_memory) return joining_runs(array, std::make_unique<MemoryStore>());
  const ReadOptions& options = files.options();
  const auto mapped = [&] {
    return std::make_unique<MappedStore>(
        files, array, std::exchange(context.lease_slots, context.lease_slots + MappedStore::slots(array)));
  };
  const auto is_object = [&](const Segment& segment) {
    return files.shards().files()[segment.file].remote != nullptr;
  };
  if (array.deflated || (array.interleaved && std::ranges::any_of(array.segments, is_object)))
    return std::make_unique<InflatedStore>(*mapped(), context);
  if (array.interleaved) return mapped();
  const Io io = context.single_samples ? Io::pread : options.io;
  if (context.single_samples || options.stage.folder.empty() || options.staged_io == io) {
    if (io == Io::mmap) return joining_runs(array, mapped());
    return std::make_unique<ReadStore>(files);
  }
  return std::make_unique<SwitchingStore>(files, joining_runs(array, mapped()),
                                          std::make_unique<ReadStore>(files));
}

}  // namespace fastshard
