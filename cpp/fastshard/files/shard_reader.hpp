#pragma once

#include "fastshard/base/lru_cache.hpp"
#include "fastshard/files/extent.hpp"
#include "fastshard/files/open_file.hpp"
#include "fastshard/files/shard_set.hpp"
#include "fastshard/files/stage.hpp"

namespace fastshard {

enum class Io : std::uint8_t { mmap, pread };

struct ReadOptions {
  Io io = Io::mmap;
  Io staged_io = Io::mmap;  // Once every file has a local copy.
  StageOptions stage = {};
  // The job's memory. Mappings of more data than this are renewed now and then, which frees their page
  // tables, and long reads of the excess go past the page cache.
  std::int64_t mapped_bytes = std::int64_t{64} << 30;
  std::int64_t inflated_bytes = std::int64_t{1} << 30;  // Kept in memory for single samples.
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

  // Fills sorted extents, and verifies the file afterwards. Returns whether a staged copy served
  // them. `direct` is as in direct_read.hpp.
  bool read(std::int64_t file, std::span<const Extent> extents, bool direct = false);
  // False too where the file system cannot tell, as network ones cannot.
  bool is_cached(std::int64_t file, std::int64_t offset);
  // Throws ReadAgain for an object that has lost its staged copy, and `io` has then changed.
  std::shared_ptr<const OpenFile> map(std::int64_t file);
  std::shared_ptr<const OpenFile> inflate(std::int64_t file, const Deflated& member);
  std::shared_ptr<const OpenFile> load(std::int64_t file);  // All of it, into memory.
  // Changes whenever whoever holds on to mappings should ask for them again.
  static std::int64_t generation();
  // A file that is being mapped or inflated, or null.
  const FileInfo* opening() const { return opening_; }
  // Stops using a mapping that failed, and the copy behind it if it was a staged one.
  void discard(std::int64_t file, const OpenFile& open, const std::string& reason);

  void note_mapped_reads(std::int64_t reads, std::int64_t bytes);
  void start_pass();
  std::int64_t passes() const { return passes_; }
  void close_files();
  bool is_staging() const { return stage_ != nullptr; }
  StageProgress stage_progress() const { return stage_ ? stage_->progress() : StageProgress{}; }

 private:
  void use(std::int64_t file, OpenFile::Access access,
           const std::function<void(const std::shared_ptr<const OpenFile>&)>& action);

  const ShardSet& shards_;
  ReadOptions options_;
  std::unique_ptr<Stage> stage_;
  std::atomic<const FileInfo*> opening_ = nullptr;
  std::atomic<std::int64_t> page_table_bytes_ = 0;
  std::atomic<std::int64_t> passes_ = 0;
};

// A ShardSet, and how to read it in whichever process.
class Files {
 public:
  Files(std::shared_ptr<const ShardSet> shards, ReadOptions options)
      : shards_(std::move(shards)), options_(std::move(options)) {
    if (shards_->is_remote()) options_.io = Io::pread;
  }

  const ShardSet& shards() const { return *shards_; }
  const ReadOptions& options() const { return options_; }
  // Names the arrays that will be read, before any is.
  void use(std::span<const Array* const> arrays);
  const std::vector<std::int64_t>& used() const { return used_; }
  ShardReader& reader() const { return reader_.get(*shards_, options_, used_); }

 private:
  std::shared_ptr<const ShardSet> shards_;
  ReadOptions options_;
  std::vector<std::int64_t> used_;
  mutable PerProcess<ShardReader> reader_;
};

}  // namespace fastshard
