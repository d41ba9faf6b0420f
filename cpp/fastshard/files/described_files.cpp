#include "fastshard/files/described_files.hpp"

#include <cerrno>

#include "fastshard/files/content.hpp"

namespace fastshard {
namespace {

void require_described_version(const chunks::Description& described, const Stamp& stamp) {
  if (described.version && described.version != std::pair(stamp.size, stamp.modified_ns))
    throw IoError(ENODATA, described.path + " changed while it was being opened. Wait until it is written.");
}

// On FUSE, where inode numbers need not last, the array's own file has none.
void match_inodes(const Stamp& own, std::span<FileInfo> parts) {
  if (own.inode != 0) return;
  for (FileInfo& part : parts) part.stamp.inode = 0;
}

}  // namespace

DescribedFiles::DescribedFiles(const std::vector<DescribedArray>& arrays, std::vector<FileInfo>& files,
                               const Poll& poll, const Objects& objects) {
  std::map<std::string, std::int64_t> numbers;
  std::vector<std::string> paths;
  std::vector<std::string> parts;
  for (const DescribedArray& array : arrays) {
    for (const auto& each : array.files) {
      if (!each->memory && numbers.try_emplace(each->path, paths.size()).second) paths.push_back(each->path);
      parts.insert(parts.end(), each->parts.begin(), each->parts.end());
    }
  }
  const std::int64_t first_file = std::ssize(files);
  std::int64_t next_part = first_file + std::ssize(paths);
  for (const auto& [list, depth] :
       {std::pair(&paths, ScanDepth::content), std::pair(&parts, ScanDepth::stamp)}) {
    for (ScannedFile& file : scan_files(*list, {}, poll, depth, objects)) {
      digest_ = digest_of(concat(file.digest, ' ', file.file.stamp.size), digest_);
      files.push_back(std::move(file.file));
    }
  }
  for (const DescribedArray& array : arrays) {
    for (const auto& each : array.files) {
      if (each->memory) {
        digest_ = digest_of(concat(each->info.item_size, each->info.shape), digest_);
        files.push_back({each->path, {}});
      }
      if (each->selection != 0) digest_ = digest_of(concat(each->selection), digest_);
      if (array.members) digest_ = digest_of(each->info.name, digest_);  // Which part of the file it is.
      const std::int64_t file = each->memory ? std::ssize(files) - 1 : first_file + numbers[each->path];
      const Stamp& stamp = files[file].stamp;
      require_described_version(*each, stamp);
      places_[each.get()] = {file, next_part};
      match_inodes(stamp, std::span(files).subspan(next_part, each->parts.size()));
      next_part += std::ssize(each->parts);
    }
  }
}

std::vector<std::uint64_t> DescribedFiles::contents(const std::vector<DescribedArray>& arrays,
                                                    const std::vector<FileInfo>& files,
                                                    const Poll& poll) const {
  std::vector<std::vector<PlacedDescription>> placed;
  for (const DescribedArray& array : arrays) {
    placed.emplace_back();
    for (const auto& each : array.files) {
      const auto [file, first_part] = places_.at(each.get());
      if (!each->memory)
        placed.back().push_back(
            {each.get(), &files[file], std::span(files).subspan(first_part, each->parts.size())});
    }
  }
  return stored_digests(placed, poll);
}

std::vector<FileArray> DescribedFiles::take(const DescribedArray& described,
                                            std::optional<int> sample_axis) const {
  std::vector<FileArray> stored;
  stored.reserve(described.files.size());
  for (const auto& each : described.files) {
    const auto [file, first_part] = places_.at(each.get());
    if (each->one_sample && sample_axis.value_or(0) != 0) {
      refuse(each->path, " is one sample or scene, so sample_axis must be 0 or None, got ",
             sample_axis.value_or(0), '.');
    }
    const std::optional<int> axis = each->one_sample ? std::nullopt : sample_axis;
    stored.push_back({std::move(*each), file, first_part, axis, described.members ? std::ssize(stored) : -1});
  }
  return stored;
}

}  // namespace fastshard
