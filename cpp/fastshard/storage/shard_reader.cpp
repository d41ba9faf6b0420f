#include "fastshard/storage/shard_reader.hpp"

#include <cstring>

namespace fastshard {
namespace {

struct OpenFiles {
  LruCache<OpenFile> readable{OpenFile::descriptor_allowance()};
  LruCache<OpenFile> mapped{ShardReader::max_mappings};
};

LruCache<OpenFile>& open_files(OpenFile::Access access) {
  static auto* const files = new PerProcess<OpenFiles>;  // Never destroyed: threads may outlive main.
  return access == OpenFile::Access::map ? files->get().mapped : files->get().readable;
}

// Extents that are all but adjacent are read as one and then spread out.
void read_extents(const OpenFile& file, std::span<const Extent> extents) {
  std::vector<std::byte> joined;
  while (!extents.empty()) {
    const std::int64_t start = extents[0].offset;
    std::size_t count = 1;
    while (count < extents.size() && extents[count].offset - extents[count - 1].end() < Extent::free_gap &&
           extents[count].end() - start <= (1 << 20)) {
      ++count;
    }
    if (count == 1) {
      file.read(start, {extents[0].target, static_cast<std::size_t>(extents[0].size)});
    } else {
      joined.resize(extents[count - 1].end() - start);
      file.read(start, joined);
      for (const Extent& extent : extents.first(count)) {
        std::memcpy(extent.target, &joined[extent.offset - start], extent.size);
      }
    }
    extents = extents.subspan(count);
  }
}

}  // namespace

ShardReader::ShardReader(const ShardSet& shards, const ReadOptions& options,
                         const std::vector<std::int64_t>& used)
    : shards_(shards), options_(options), inflated_(options.inflated_bytes) {
  if (!options.stage.folder.empty()) stage_ = std::make_unique<Stage>(shards.files(), used, options.stage);
}

void ShardReader::use(std::int64_t file, OpenFile::Access access,
                      const std::function<void(const std::shared_ptr<const OpenFile>&)>& action) {
  const FileInfo& source = shards_.files()[file];
  LruCache<OpenFile>& cache = open_files(access);
  const auto attempt = [&](bool staged) {
    try {
      action(cache.get({source.id, staged ? 1 : 0}, 1, [&] {
        return std::make_shared<const OpenFile>(staged ? stage_->copy_of(file) : source, access, staged);
      }));
    } catch (const IoError&) {
      cache.forget(source.id);  // A stale handle is cured by opening the file again.
      throw;
    }
  };
  if (stage_ && stage_->has(file)) {
    try {
      attempt(true);
      return;
    } catch (const std::runtime_error& error) {
      stage_->distrust(file, error.what());
    }
  }
  repeat_until_settled([&] { retry_transient([&] { attempt(false); }); });
}

bool ShardReader::read(std::int64_t file, std::span<const Extent> extents) {
  bool staged = false;
  use(file, OpenFile::Access::read, [&](const std::shared_ptr<const OpenFile>& open) {
    read_extents(*open, extents);
    open->verify();
    staged = open->staged();
  });
  return staged;
}

std::shared_ptr<const OpenFile> ShardReader::view(const Segment& segment) {
  std::shared_ptr<const OpenFile> result;
  if (!segment.deflated) {
    use(segment.file, OpenFile::Access::map,
        [&](const std::shared_ptr<const OpenFile>& open) { result = open; });
    return result;
  }
  const Deflated& member = *segment.deflated;
  return inflated_.get({shards_.files()[segment.file].id, member.offset}, member.inflated_size, [&] {
    use(segment.file, OpenFile::Access::read, [&](const std::shared_ptr<const OpenFile>& archive) {
      result = std::make_shared<const OpenFile>(*archive, member);
    });
    return result;
  });
}

void ShardReader::discard(std::int64_t file, const OpenFile& open, const std::string& reason) {
  if (open.staged()) stage_->distrust(file, reason);
  open_files(OpenFile::Access::map).forget(open.info().id);
}

void ShardReader::note_mapped_reads(std::int64_t reads, std::int64_t bytes) {
  constexpr std::int64_t page_table_limit = 32 << 20;
  if (shards_.bytes() <= options_.mapped_bytes) return;
  // At worst each read touches a page table of its own; long reads need one byte in 512.
  page_table_bytes_ += reads * 4096 + bytes / 512;
  if (page_table_bytes_ < page_table_limit) return;
  page_table_bytes_ = 0;
  for (const FileInfo& file : shards_.files()) open_files(OpenFile::Access::map).forget(file.id);
}

void ShardReader::start_pass() {
  // Scripts change their own limit, at any time.
  open_files(OpenFile::Access::read).set_capacity(OpenFile::descriptor_allowance());
  if (stage_) stage_->recheck();
}

void ShardReader::close_files() {
  for (const FileInfo& file : shards_.files()) {
    open_files(OpenFile::Access::map).forget(file.id);
    open_files(OpenFile::Access::read).forget(file.id);
    inflated_.forget(file.id);
  }
}

}  // namespace fastshard
