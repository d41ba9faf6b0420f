#pragma once

#include "fastshard/storage/lru_cache.hpp"
#include "fastshard/storage/open_file.hpp"
#include "fastshard/storage/shard_set.hpp"
#include "fastshard/storage/stage.hpp"

namespace fastshard {

enum class Io : std::uint8_t { mmap, pread };

struct ReadOptions {
  Io io = Io::mmap;
  Io staged_io = Io::mmap;  // Once every file has a local copy.
  StageOptions stage = {};
  // Mappings of more data than this are renewed now and then, which frees their page tables.
  std::int64_t mapped_bytes = std::int64_t{64} << 30;
  std::int64_t inflated_bytes = std::int64_t{1} << 30;  // Compressed members kept in memory.
};

// A range of a file, and where it goes.
struct Extent {
  static constexpr std::int64_t free_gap = 4096;  // Storage reads whole pages anyway.

  std::int64_t end() const { return offset + size; }

  std::int64_t offset = 0;
  std::int64_t size = 0;
  std::byte* target = nullptr;
};

// One process's access to a ShardSet, from staged copies where there are any. Thread-safe. Open files
// and mappings are capped across all readers of the process.
class ShardReader {
 public:
  static constexpr std::int64_t max_mappings = 8192;

  // Only the files that are `used` are staged.
  ShardReader(const ShardSet& shards, const ReadOptions& options, const std::vector<std::int64_t>& used);
  ShardReader(const ShardReader&) = delete;
  ShardReader& operator=(const ShardReader&) = delete;
  ~ShardReader() { close_files(); }

  Io io() const { return stage_ && stage_->has_all() ? options_.staged_io : options_.io; }

  // Fills sorted, disjoint extents, and verifies the file afterwards. Returns whether a staged copy served
  // them.
  bool read(std::int64_t file, std::span<const Extent> extents);
  // The bytes that the segment's offset refers to: its file mapped, or its member inflated.
  std::shared_ptr<const OpenFile> view(const Segment& segment);
  // Stops using a mapping that failed, and the copy behind it if it was a staged one.
  void discard(std::int64_t file, const OpenFile& open, const std::string& reason);

  void note_mapped_reads(std::int64_t reads, std::int64_t bytes);
  void start_pass();
  void close_files();
  void set_inflated_bytes(std::int64_t bytes) { inflated_.set_capacity(bytes); }
  std::int64_t inflated_bytes() const { return inflated_.cost(); }
  StageProgress stage_progress() const { return stage_ ? stage_->progress() : StageProgress{}; }

 private:
  void use(std::int64_t file, OpenFile::Access access,
           const std::function<void(const std::shared_ptr<const OpenFile>&)>& action);

  const ShardSet& shards_;
  ReadOptions options_;
  std::unique_ptr<Stage> stage_;
  LruCache<OpenFile> inflated_;
  std::atomic<std::int64_t> page_table_bytes_ = 0;
};

}  // namespace fastshard
