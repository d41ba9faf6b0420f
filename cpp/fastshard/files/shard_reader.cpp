#include "fastshard/files/shard_reader.hpp"

#include <cerrno>
#include <cstring>
#include <set>
#include <tuple>

#include "fastshard/files/direct_read.hpp"
#include "fastshard/files/picture_rows.hpp"
#include "fastshard/files/remote.hpp"

namespace fastshard {
namespace {

using FileCache = LruCache<std::shared_ptr<const OpenFile>>;

FileCache::Key key_of(const FileInfo& file, OpenFile::Access access, bool staged) {
  return {file.id, (access == OpenFile::Access::direct ? 2 : 0) + (staged ? 1 : 0)};
}

struct OpenFiles {
  FileCache readable{OpenFile::descriptor_allowance()};
  FileCache mapped{ShardReader::max_mappings};
};

FileCache& open_files(OpenFile::Access access) {
  static auto* const files = new PerProcess<OpenFiles>;  // Never destroyed: threads may outlive main.
  return access == OpenFile::Access::map ? files->get().mapped : files->get().readable;
}

// All threads may read one file. Each remembers its last few, and takes no lock until any has been closed.
template <class Open>
std::shared_ptr<const OpenFile> open_cached(OpenFile::Access access, const FileCache::Key& key,
                                            const Open& open) {
  using Version = std::tuple<FileCache::Key, const FileCache*, std::int64_t>;
  thread_local std::array<std::pair<Version, std::weak_ptr<const OpenFile>>, 16> remembered;
  FileCache& cache = open_files(access);
  const Version now{key, &cache, cache.evictions()};  // A forked child has other caches.
  auto& [version, known] = remembered[key.first % remembered.size()];
  std::shared_ptr<const OpenFile> file = version == now ? known.lock() : nullptr;
  if (file) return file;
  known = file = cache.get(key, 1, open);
  version = now;
  return file;
}

void forget(OpenFile::Access access, const FileInfo& file) {
  for (const bool staged : {false, true}) open_files(access).take(key_of(file, access, staged));
}

std::atomic<std::int64_t> staged_passes = 0;

void read_extents(const OpenFile& file, std::span<const Extent> extents, bool direct) {
  if (file.info().remote) return read_object(file.info(), extents);
  if (direct) return read_directly(file, extents);
  std::unique_ptr<std::byte[]> joined;
  std::int64_t capacity = 0;
  for_each_request(extents, [&](Extent request, std::size_t first, std::size_t count) {
    if (count > 1) {
      if (request.size > capacity)
        joined = std::make_unique_for_overwrite<std::byte[]>(capacity = request.size);
      request.target = joined.get();
    }
    file.read(request.offset, {request.target, static_cast<std::size_t>(request.size)});
    if (count == 1) return;
    for (const Extent& extent : extents.subspan(first, count))
      std::memcpy(extent.target, request.target + (extent.offset - request.offset), extent.size);
  });
}

}  // namespace

ShardReader::ShardReader(const ShardSet& shards, const ReadOptions& options,
                         const std::vector<std::int64_t>& used)
    : shards_(shards), options_(options) {
  if (!options.stage.folder.empty()) stage_ = std::make_unique<Stage>(shards.files(), used, options.stage);
}

void ShardReader::use(std::int64_t file, OpenFile::Access access,
                      const std::function<void(const std::shared_ptr<const OpenFile>&)>& action) {
  const FileInfo& source = shards_.files()[file];
  const auto attempt = [&](bool staged) {
    try {
      action(open_cached(access, key_of(source, access, staged), [&] {
        return std::make_shared<const OpenFile>(staged ? stage_->copy_of(file) : source, access, staged);
      }));
    } catch (const IoError&) {
      forget(access, source);  // A stale handle is cured by opening the file again.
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
  if (source.remote) {
    if (access == OpenFile::Access::map)
      throw ReadAgain(ENOENT, concat("The copy of ", source.path, " is gone."));
    return action(std::make_shared<const OpenFile>(source, access, false));
  }
  repeat_until_settled([&] { retry_transient([&] { attempt(false); }); });
}

bool ShardReader::read(std::int64_t file, std::span<const Extent> extents, bool direct) {
  bool staged = false;
  const auto access = direct ? OpenFile::Access::direct : OpenFile::Access::read;
  use(file, access, [&](const std::shared_ptr<const OpenFile>& open) {
    read_extents(*open, extents, direct);
    open->verify();
    staged = open->staged();
  });
  return staged;
}

bool ShardReader::is_cached(std::int64_t file, std::int64_t offset) {
  bool cached = false;
  use(file, OpenFile::Access::read,
      [&](const std::shared_ptr<const OpenFile>& open) { cached = open->is_cached(offset); });
  return cached;
}

std::shared_ptr<const OpenFile> ShardReader::map(std::int64_t file) {
  opening_ = &shards_.files()[file];
  std::shared_ptr<const OpenFile> result;
  use(file, OpenFile::Access::map, [&](const std::shared_ptr<const OpenFile>& open) { result = open; });
  opening_ = nullptr;
  return result;
}

std::shared_ptr<const OpenFile> ShardReader::inflate(std::int64_t file, const Deflated& member) {
  opening_ = &shards_.files()[file];
  std::shared_ptr<const OpenFile> result;
  use(file, OpenFile::Access::read, [&](const std::shared_ptr<const OpenFile>& archive) {
    result = std::make_shared<const OpenFile>(*archive, member);
  });
  opening_ = nullptr;
  return result;
}

std::shared_ptr<const OpenFile> ShardReader::load(std::int64_t file) {
  opening_ = &shards_.files()[file];
  std::shared_ptr<const OpenFile> result;
  use(file, OpenFile::Access::read, [&](const std::shared_ptr<const OpenFile>& open) {
    result = std::make_shared<const OpenFile>(*open, open->info().stamp.size);
  });
  opening_ = nullptr;
  return result;
}

std::int64_t ShardReader::generation() {
  return open_files(OpenFile::Access::map).evictions() + staged_passes;
}

void ShardReader::discard(std::int64_t file, const OpenFile& open, const std::string& reason) {
  if (open.staged()) stage_->distrust(file, reason);
  forget(OpenFile::Access::map, open.info());
}

void ShardReader::note_mapped_reads(std::int64_t reads, std::int64_t bytes) {
  constexpr std::int64_t page_table_limit = 32 << 20;
  if (shards_.bytes() <= options_.mapped_bytes) return;
  // At worst each read touches a page table of its own; long reads need one byte in 512.
  page_table_bytes_ += reads * 4096 + bytes / 512;
  if (page_table_bytes_ < page_table_limit) return;
  page_table_bytes_ = 0;
  for (const FileInfo& file : shards_.files()) forget(OpenFile::Access::map, file);
}

void ShardReader::start_pass() {
  ++passes_;
  // Scripts change their own limit, at any time.
  open_files(OpenFile::Access::read).set_capacity(OpenFile::descriptor_allowance());
  if (!stage_) return;
  stage_->recheck();
  ++staged_passes;
}

void ShardReader::close_files() {
  for (const FileInfo& file : shards_.files()) {
    forget(OpenFile::Access::map, file);
    forget(OpenFile::Access::read, file);
    forget(OpenFile::Access::direct, file);
  }
}

void Files::use(std::span<const Array* const> arrays) {
  std::set<std::int64_t> used;
  for (const Array* array : arrays) {
    const std::vector<std::int64_t> own = array->files();
    used.insert(own.begin(), own.end());
    if (array->pictures && array->pictures->set().column() == nullptr && !options_.stage.folder.empty() &&
        own.empty())
      refuse("Pictures can be staged only if their Source has may_be_staged.");
  }
  used_.assign(used.begin(), used.end());
}

}  // namespace fastshard
