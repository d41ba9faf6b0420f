#pragma once

#include <memory>

#include "fastshard/files/file_version.hpp"

namespace fastshard {

// One version of a file, open for reading or in memory. An object in a store cannot be mapped.
class OpenFile {
 public:
  enum class Access : std::uint8_t { read, map, direct };

  OpenFile(FileInfo file, Access access, bool staged);
  // Holds a member of an archive, inflated.
  OpenFile(const OpenFile& archive, const Deflated& member);
  // Holds the first bytes of a file.
  OpenFile(const OpenFile& file, std::int64_t size);
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  // How many descriptors the process may spend on each kind of access.
  static std::int64_t descriptor_allowance();

  const FileInfo& info() const { return file_; }
  bool mapped() const { return mapped_; }
  bool staged() const { return staged_; }
  const std::byte* data() const { return data_; }
  bool holds(const void* address) const { return address >= data_ && address < data_ + size_; }

  // Throws unless the file is still the version that was opened. Call it after reading: a file cut
  // within a page reads as zeros, and one rewritten in place as other data, with no sign of either.
  // If only its time has moved, that is a ReadAgain, for which the file must be opened anew.
  void verify() const;
  void read(std::int64_t offset, std::span<std::byte> out) const;
  // For direct access: the aligned parts are filled from `offset` on, at least as far as `end`.
  void read_pages(std::int64_t offset, std::int64_t end, std::span<std::span<std::byte>> parts) const;
  bool is_cached(std::int64_t offset) const;
  // The first starts bringing a mapped range into the page cache, and the second waits for it.
  void request(std::int64_t offset, std::int64_t size) const;
  void populate(std::int64_t offset, std::int64_t size) const;

 private:
  FileInfo file_;
  bool staged_;
  bool mapped_ = false;
  Descriptor descriptor_;
  std::int64_t modified_ns_ = 0;
  std::byte* data_ = nullptr;
  std::int64_t size_ = 0;
  std::unique_ptr<char[]> inflated_;
};

}  // namespace fastshard
