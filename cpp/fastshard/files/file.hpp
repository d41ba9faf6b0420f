#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "fastshard/format/array_info.hpp"

namespace fastshard {

// What tells one version of a file from the next.
struct Stamp {
  std::int64_t size = 0;
  std::int64_t modified_ns = 0;
  std::int64_t changed_ns = 0;  // Also moved by chmod and tape migration, so it alone is no change.
  std::int64_t accessed_ns = 0;
  std::uint64_t inode = 0;  // 0 on FUSE, where inode numbers need not last.
};

[[noreturn]] void throw_io_error(int code, std::string_view action, const std::string& path);
bool is_transient(int code);

// Runs `attempt`, and again after a pause, a bounded number of times, if it fails as network file
// systems do for a moment.
void retry_transient(const std::function<void()>& attempt);

Stamp stamp_of(const std::string& path);

class Descriptor {
 public:
  Descriptor() = default;
  Descriptor(std::string path, int flags);
  Descriptor(Descriptor&& other) noexcept { *this = std::move(other); }
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    std::swap(path_, other.path_);
    return *this;
  }
  ~Descriptor();

  // Opens for reading, with the kernel's own read-ahead off: it would fetch other ranks' rows.
  static Descriptor for_reading(const std::string& path, int flags = 0);
  // The same, leaving the access time alone where that is allowed: it tells a write from a `touch`.
  static Descriptor for_data(const std::string& path);

  int number() const { return number_; }
  Stamp stamp() const;
  bool is_on_fuse() const;
  // Makes later reads go past the page cache, for as long as the file system goes along with that.
  void try_direct() const;
  // Reads until `out` is full or the file ends, and returns the count.
  std::int64_t read(std::int64_t offset, std::span<std::byte> out) const;
  // The same into up to three parts in turn, which it uses up, until at least `wanted` bytes have come.
  std::int64_t read(std::int64_t offset, std::int64_t wanted, std::span<std::span<std::byte>> parts) const;
  std::string read_text(std::int64_t offset, std::int64_t size) const;
  void write(std::int64_t offset, std::span<const std::byte> bytes) const;

 private:
  int number_ = -1;
  std::string path_;
};

}  // namespace fastshard
