#include "fastshard/files/scan.hpp"

#include <strings.h>

#include <algorithm>

#include "fastshard/base/parallel.hpp"
#include "fastshard/files/remote.hpp"
#include "fastshard/format/foreign.hpp"
#include "fastshard/format/npy.hpp"
#include "fastshard/format/npz.hpp"
#include "fastshard/format/plain_headers.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t digested_bytes = 4096;
std::atomic<std::uint64_t> next_file_id = 0;

bool has_suffix(const std::string& path, const char* suffix) {
  return strcasecmp(path.c_str() + path.size() - std::min<std::size_t>(4, path.size()), suffix) == 0;
}

// np.memmap's headerless files are often named .npy, but so is what a failed download leaves.
bool is_for_the_parser(const std::string& path, std::string_view start) {
  if (start.starts_with(npy_magic) || has_suffix(path, ".npz")) return true;
  if (!has_npy_suffix(path)) return false;
  constexpr std::string_view others[] = {
      "PK\3\4", "version https://git-lfs", "\x89HDF\r\n", "<!DOCTYPE", "<!doctype", "<html"};
  return npy_magic.starts_with(start) ||
         std::ranges::any_of(others, [&](std::string_view magic) { return start.starts_with(magic); });
}

// np.save can be called again on an open file, and np.load(path) then gives the first array alone.
std::string check_for_later_arrays(const ScannedFile& scanned, const ReadBytes& read) {
  const ArrayInfo& first = scanned.arrays[0];
  const std::string header = read(0, 12);
  if (!header.starts_with(npy_magic)) return {};
  const auto byte = [&](int at) { return std::int64_t{static_cast<unsigned char>(header[at])}; };
  std::int64_t end = byte(8) + (byte(9) << 8) + (byte(6) == 1 ? 10 : 12 + (byte(10) << 16));
  std::int64_t length = element_count(first.shape) * first.item_size;
  for (std::size_t axis = 0; axis < first.shape.size() && length > 0; ++axis)  // Records may hold more.
    length = std::max(length, first.shape[axis] * first.strides[axis]);
  end += length;
  if (read(end, std::ssize(npy_magic)) != npy_magic) return {};
  return concat(scanned.file.path,
                " holds more than one array, as np.save was called on it repeatedly. Only the "
                "first is read, and ",
                format_bytes(scanned.file.stamp.size - end),
                " are left out. Save each array to a file of its own.");
}

[[noreturn]] void other_type(const ArrayInfo& declared, const RawFormat& raw) {
  throw FormatError(concat("its header says that it holds ", declared.big_endian ? "big-endian " : "",
                           name_of(declared.dtype.value_or(DType::uint8)), ", not ",
                           raw.big_endian ? "big-endian " : "", name_of(raw.dtype),
                           ". Leave out raw_dtype and raw_offset, and convert with Field(dtype=...)"));
}

// Some headers are known, and must not pass for data just because the type was given.
ArrayInfo raw_array(RawFormat raw, const std::string& path, const ReadBytes& read, std::int64_t size) {
  if (raw.offset != 0 || raw.from_start) {
    std::optional<ArrayInfo> tokens;
    try {
      tokens = parse_llmc(read, size);
    } catch (const FormatError&) {  // NOLINT(bugprone-empty-catch): the user's layout is then the only one.
    }
    if (tokens && tokens->offset == raw.offset && tokens->item_size != size_of(raw.dtype))
      other_type(*tokens, raw);
    return headerless_array(raw, size);
  }
  const std::optional<ArrayInfo> declared = parse_plain_header(read, size);
  if (!declared) {
    const Foreign* foreign = size_of(raw.dtype) > 1 ? foreign_format(read(0, foreign_magic_bytes)) : nullptr;
    if (foreign != nullptr && foreign->is_suffix_of(path))
      throw FormatError(concat("it is ", foreign->what, ", not bare numbers. ", foreign->remedy));
    return headerless_array(raw, size);
  }
  const bool alike =
      declared->dtype == raw.dtype || (declared->dtype == DType::uint32 && raw.dtype == DType::int32);
  if (!alike || (raw.big_endian && !declared->big_endian)) other_type(*declared, raw);
  raw.offset = declared->offset;
  raw.big_endian = declared->big_endian;
  if (!raw.shape) raw.shape = Shape(declared->shape.begin() + 1, declared->shape.end());
  return headerless_array(raw, declared->offset + element_count(declared->shape) * declared->item_size);
}

ScannedFile scan_once(const std::string& path, const std::optional<RawFormat>& raw, ScanDepth depth) {
  if (depth == ScanDepth::stamp) return {{path, stamp_of(path), ++next_file_id}, {}, false, 0};
  const Descriptor file = Descriptor::for_reading(path);
  ScannedFile scanned{{path, file.stamp(), ++next_file_id}, {}, false, 0};
  if (file.is_on_fuse()) scanned.file.stamp.inode = 0;
  const std::string content = ContentCheck::read(file, scanned.file.stamp.size);
  scanned.file.check = std::make_shared<ContentCheck>(content, scanned.file.stamp);
  const std::string start = content.substr(0, digested_bytes);
  scanned.digest = digest_of(start);
  const auto read = [&](std::int64_t offset, std::int64_t size) { return file.read_text(offset, size); };
  if (depth == ScanDepth::arrays) parse_file(scanned, start, read, raw);
  return scanned;
}

ScannedFile scan_object(const std::string& path, const ObjectList& objects,
                        const std::optional<RawFormat>& raw, ScanDepth depth) {
  const ObjectList::Entry& entry = objects.entries.at(path);
  ScannedFile scanned{
      {path, {.size = entry.size, .modified_ns = entry.version, .inode = entry.variant}, ++next_file_id},
      {},
      false,
      0};
  const FileInfo& file = scanned.file;
  scanned.file.remote =
      std::make_shared<RemoteObject>(RemoteObject{objects.channel, objects.traffic, entry.address});
  if (depth == ScanDepth::stamp) return scanned;
  const bool known = std::ssize(entry.start) >= std::min(entry.size, digested_bytes);
  const std::string start =
      known ? entry.start.substr(0, digested_bytes) : read_object_text(file, 0, digested_bytes);
  scanned.digest = digest_of(start);
  // An archive's records are short and lie close together, so each request takes their surroundings.
  constexpr std::int64_t margin = 8 << 10;
  std::int64_t first = 0;
  std::string held;
  const auto read = [&](std::int64_t offset, std::int64_t size) {
    if (offset < first || offset + size > first + std::ssize(held)) {
      first = std::max<std::int64_t>(offset - margin, 0);
      held = read_object_text(file, first, size + 2 * margin);
    }
    return held.substr(offset - first, size);
  };
  if (depth == ScanDepth::arrays) parse_file(scanned, start, read, raw);
  return scanned;
}

}  // namespace

ArrayInfo headerless_array(const RawFormat& raw, std::int64_t size) {
  constexpr std::string_view only_some =
      ". If only some named arrays are headerless, give a dict, as in raw_dtype={'flow': 'float32'}";
  ArrayInfo info;
  info.dtype = raw.dtype;
  info.item_size = size_of(raw.dtype);
  info.big_endian = raw.big_endian;
  info.shape = raw.shape.value_or(Shape{});
  const std::int64_t row = checked_product(element_count(info.shape), info.item_size);
  if (row <= 0) refuse("raw_shape must hold positive numbers, got ", info.shape, '.');
  info.offset = raw.offset.value_or(0);
  if (info.offset < 0) refuse("raw_offset cannot be negative, got ", info.offset, '.');
  if (size < info.offset) {
    throw FormatError(concat("it has ", size, " bytes, fewer than raw_offset=", info.offset,
                             ". Check raw_offset, or copy the file again", only_some));
  }
  size -= info.offset;
  if (size % row != 0) {
    throw FormatError(
        concat("its ", size, info.offset > 0 ? " bytes after raw_offset" : " bytes",
               " are not a whole number of ", name_of(raw.dtype), " rows of shape ", info.shape, " (", row,
               " bytes each). Check raw_dtype, raw_shape and raw_offset, or copy the file again", only_some));
  }
  info.shape.insert(info.shape.begin(), size / row);
  info.strides = dense_strides(info.shape, info.item_size);
  return info;
}

void parse_file(ScannedFile& scanned, const std::string& start, const ReadBytes& read_more,
                const std::optional<RawFormat>& raw) {
  const std::int64_t size = scanned.file.stamp.size;
  scanned.headerless = raw && raw->offset && (raw->any_file || !is_for_the_parser(scanned.file.path, start));
  const ReadBytes read = [&](std::int64_t offset, std::int64_t wanted) {
    wanted = std::min(wanted, size - offset);
    if (wanted <= 0) return std::string();
    return offset + wanted <= std::ssize(start) ? start.substr(offset, wanted) : read_more(offset, wanted);
  };
  if (raw && scanned.headerless) {
    scanned.arrays.push_back(raw_array(*raw, scanned.file.path, read, size));
    return;
  }
  scanned.arrays = parse_arrays(read, size);
  scanned.warning = check_for_later_arrays(scanned, read);
  for (ArrayInfo& info : scanned.arrays) {
    if (!raw || !info.opaque || info.item_size != size_of(raw->dtype)) continue;
    info.dtype = raw->dtype;
    info.big_endian = raw->big_endian;
    info.problem.clear();
  }
}

bool has_npy_suffix(const std::string& path) { return has_suffix(path, ".npy"); }

std::uint64_t digest_of(std::string_view bytes, std::uint64_t digest) {
  for (const char byte : bytes)
    digest = (digest ^ static_cast<unsigned char>(byte)) * 0x100000001B3;  // FNV-1a
  return digest;
}

ScannedFile scan_file(const std::string& path, const std::optional<RawFormat>& raw, ScanDepth depth,
                      const Objects& objects) {
  ScannedFile scanned;
  try {
    if (objects && objects->entries.contains(path)) return scan_object(path, *objects, raw, depth);
    if (const std::size_t end = path.find("://"); end != std::string::npos && path.find('/') > end)
      refuse(path.substr(0, path.find('?')),
             " is an address. Object stores are read only through Python's Dataset.");
    retry_transient([&] { scanned = scan_once(path, raw, depth); });
  } catch (const FormatError& error) {
    throw FormatError(concat(path, ": ", error.what(), '.'));
  }
  return scanned;
}

std::vector<ScannedFile> scan_files(const std::vector<std::string>& paths,
                                    const std::optional<RawFormat>& raw, const Poll& poll, ScanDepth depth,
                                    const Objects& objects) {
  const auto results = std::make_shared<std::vector<ScannedFile>>(paths.size());
  const std::int64_t count = std::ssize(paths);
  in_parallel(
      count, std::min<std::int64_t>(objects ? count : (count + 1) / 2, 32),
      [=](std::int64_t file, const std::atomic<bool>& abandoned) {
        const StopWaiting waiting(abandoned);
        (*results)[file] = scan_file(paths[file], raw, depth, objects);
      },
      poll);
  return std::move(*results);
}

}  // namespace fastshard
