#include "fastshard/storage/described_files.hpp"

#include <cerrno>

#include "fastshard/chunks/chunked_array.hpp"
#include "fastshard/storage/content.hpp"
#include "fastshard/storage/segments.hpp"

namespace fastshard {
namespace {

std::vector<double> with_rows_first(std::vector<double> spacing, int sample_axis) {
  if (spacing.empty()) return spacing;
  if (sample_axis < 0) spacing.insert(spacing.begin(), 0);
  if (sample_axis > 0)
    std::rotate(spacing.begin(), spacing.begin() + sample_axis, spacing.begin() + sample_axis + 1);
  return spacing;
}

}  // namespace

DescribedFiles::DescribedFiles(const std::vector<DescribedArray>& arrays, std::vector<FileInfo>& files,
                               const Poll& poll, const Objects& objects)
    : files_(files) {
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
      const std::int64_t file = each->memory ? std::ssize(files) - 1 : first_file + numbers[each->path];
      const Stamp& stamp = files[file].stamp;
      if (each->version && each->version != std::pair(stamp.size, stamp.modified_ns)) {
        throw IoError(ENODATA, each->path + " changed while it was being opened. Wait until it is written.");
      }
      places_[each.get()] = {file, next_part};
      // On FUSE, where inode numbers need not last, the array's own file has none.
      for (const std::int64_t end = next_part + std::ssize(each->parts); next_part < end; ++next_part) {
        if (stamp.inode == 0) files[next_part].stamp.inode = 0;
      }
    }
  }
}

std::vector<decltype(Array::content)> DescribedFiles::contents(const std::vector<DescribedArray>& arrays,
                                                               const Poll& poll) const {
  std::vector<std::vector<PlacedDescription>> placed;
  for (const DescribedArray& array : arrays) {
    placed.emplace_back();
    for (const auto& each : array.files) {
      const auto [file, first_part] = places_.at(each.get());
      if (!each->memory)
        placed.back().push_back(
            {each.get(), &files_[file], std::span(files_).subspan(first_part, each->parts.size())});
    }
  }
  const std::vector<std::uint64_t> stored = stored_digests(placed, poll);
  std::vector<decltype(Array::content)> found(arrays.size());
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    if (!placed[i].empty()) found[i].emplace(stored[i], packing_digest(placed[i]));
  }
  return found;
}

void DescribedFiles::fill(Array& array, const DescribedArray& described,
                          std::optional<int> sample_axis) const {
  const auto in_memory = [](const auto& each) { return each->memory != nullptr; };
  const auto decoded = [](const auto& each) { return each->chunking || each->packing; };
  array.in_memory = std::ranges::all_of(described.files, in_memory);
  array.chunked = std::ranges::any_of(described.files, decoded) ||
                  (!array.in_memory && std::ranges::any_of(described.files, in_memory));
  for (const auto& each : described.files) {
    const auto [file, first_part] = places_.at(each.get());
    if (each->one_sample && sample_axis.value_or(0) != 0) {
      refuse(each->path, " is one sample or scene, so sample_axis must be 0 or None, got ",
             sample_axis.value_or(0), '.');
    }
    chunks::check_extent(*each, files_[file].stamp.size);
    ArrayInfo info = each->info;
    if (array.chunked) {  // What the store delivers.
      const DType type = each->packing ? each->packing->unpacked : info.dtype.value_or(DType::uint8);
      info.dtype = type;
      info.item_size = size_of(type);
      info.big_endian = false;
      info.offset = 0;
    }
    Segment* segment =
        append_segment(array, files_, file, info, each->one_sample ? std::nullopt : sample_axis);
    if (segment == nullptr) continue;
    segment->memory = each->memory;
    segment->spacing = with_rows_first(each->spacing, segment->sample_axis);
    if (!array.chunked) continue;
    std::vector<std::int64_t> sizes{files_[file].stamp.size};
    for (const FileInfo& part : std::span(files_).subspan(first_part, each->parts.size()))
      sizes.push_back(part.stamp.size);
    segment->strides = dense_strides(segment->shape, info.item_size);
    segment->c_order = true;
    if (info.shape.empty()) segment->sample_axis = 0;
    segment->first_part = first_part;
    segment->parts = std::ssize(each->parts);
    segment->chunks = std::make_shared<const chunks::ChunkedArray>(std::move(*each), std::move(sizes));
  }
  if (!array.chunked) return;
  array.c_order = true;
  array.interleaved = false;
}

}  // namespace fastshard
