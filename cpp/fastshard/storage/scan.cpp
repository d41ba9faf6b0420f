#include "fastshard/storage/scan.hpp"

#include <strings.h>

#include <algorithm>
#include <mutex>

#include "fastshard/format/npy.hpp"
#include "fastshard/format/npz.hpp"

namespace fastshard {
namespace {

// A damaged .npy must not pass for raw data, so the name counts as well as the magic string.
bool has_header(const std::string& path, std::string_view start) {
  const char* suffix = path.c_str() + path.size() - std::min<std::size_t>(4, path.size());
  return start.starts_with(npy_magic) || strcasecmp(suffix, ".npy") == 0 || strcasecmp(suffix, ".npz") == 0;
}

ArrayInfo headerless_array(const RawFormat& raw, std::int64_t size) {
  ArrayInfo info;
  info.dtype = raw.dtype;
  info.item_size = size_of(raw.dtype);
  info.big_endian = raw.big_endian;
  info.shape = raw.shape.value_or(Shape{});
  const std::int64_t row = checked_product(element_count(info.shape), info.item_size);
  if (row <= 0) refuse("raw_shape must hold positive numbers, got ", info.shape, '.');
  if (size % row != 0) {
    throw FormatError(concat("its ", size, " bytes are not a whole number of ", name_of(raw.dtype),
                             " rows of shape ", info.shape, " (", row,
                             " bytes each). Check raw_dtype and raw_shape, or copy the file again"));
  }
  info.shape.insert(info.shape.begin(), size / row);
  info.strides = dense_strides(info.shape, info.item_size);
  return info;
}

ScannedFile scan_once(const std::string& path, const std::optional<RawFormat>& raw) {
  static std::atomic<std::uint64_t> next_id = 0;
  const Descriptor file = Descriptor::for_reading(path);
  ScannedFile scanned{{path, file.stamp(), ++next_id}, {}, false, 0};
  if (file.is_on_fuse()) scanned.file.stamp.inode = 0;
  const std::int64_t size = scanned.file.stamp.size;
  const std::string start = file.read_text(0, std::min<std::int64_t>(size, 4096));
  scanned.digest = digest_of(start);
  scanned.headerless = raw && !has_header(path, start);
  if (raw && scanned.headerless) {
    scanned.arrays.push_back(headerless_array(*raw, size));
    return scanned;
  }
  scanned.arrays = parse_arrays(
      [&](std::int64_t offset, std::int64_t wanted) {
        wanted = std::min(wanted, size - offset);
        if (wanted <= 0) return std::string();
        return offset + wanted <= std::ssize(start) ? start.substr(offset, wanted)
                                                    : file.read_text(offset, wanted);
      },
      size);
  for (ArrayInfo& info : scanned.arrays) {
    if (!raw || !info.opaque || info.item_size != size_of(raw->dtype)) continue;
    info.dtype = raw->dtype;
    info.big_endian = raw->big_endian;
    info.problem.clear();
  }
  return scanned;
}

// Shared with the threads, which may outlive an interrupted caller.
struct Scan {
  std::vector<std::string> paths;
  std::optional<RawFormat> raw;
  std::vector<ScannedFile> results;
  std::vector<std::exception_ptr> errors;
  std::atomic<std::size_t> next = 0;
  std::atomic<bool> stop = false;
  std::mutex mutex;
  std::condition_variable finished;
  std::size_t running = 0;

  void work() {
    while (!stop) {
      const std::size_t i = next++;
      if (i >= paths.size()) break;
      try {
        results[i] = scan_file(paths[i], raw);
      } catch (...) {
        errors[i] = std::current_exception();
        stop = true;
      }
    }
    const std::lock_guard lock(mutex);
    --running;
    finished.notify_all();
  }
};

}  // namespace

std::uint64_t digest_of(std::string_view bytes, std::uint64_t digest) {
  for (const char byte : bytes)
    digest = (digest ^ static_cast<unsigned char>(byte)) * 0x100000001B3;  // FNV-1a
  return digest;
}

ScannedFile scan_file(const std::string& path, const std::optional<RawFormat>& raw) {
  ScannedFile scanned;
  try {
    retry_transient([&] { scanned = scan_once(path, raw); });
  } catch (const FormatError& error) {
    throw FormatError(concat(path, ": ", error.what(), '.'));
  }
  return scanned;
}

std::vector<ScannedFile> scan_files(const std::vector<std::string>& paths,
                                    const std::optional<RawFormat>& raw, const Poll& poll) {
  const auto scan = std::make_shared<Scan>();
  scan->paths = paths;
  scan->raw = raw;
  scan->results.resize(paths.size());
  scan->errors.resize(paths.size());
  const std::size_t count = scan->running = std::min<std::size_t>((paths.size() + 1) / 2, 32);
  std::vector<std::thread> threads;
  try {
    while (threads.size() < count) threads.push_back(start_thread("fs-scan", [scan] { scan->work(); }));
    while (true) {
      std::unique_lock lock(scan->mutex);
      if (scan->finished.wait_for(lock, std::chrono::milliseconds(100), [&] { return scan->running == 0; }))
        break;
      lock.unlock();
      if (poll) poll();
    }
  } catch (...) {
    scan->stop = true;
    for (std::thread& thread : threads) thread.detach();
    throw;
  }
  for (std::thread& thread : threads) thread.join();
  for (const std::exception_ptr& error : scan->errors) {
    if (error) std::rethrow_exception(error);
  }
  return std::move(scan->results);
}

}  // namespace fastshard
