// Tar and zip indexes: every member lies within its archive, and an index survives being stored.
#include <cstdlib>

#include "fastshard/format/archive_index.hpp"

namespace {

// No mutation would keep a tar header's checksum right.
void repair_checksums(std::string& file) {
  for (std::size_t at = 0; at + 512 <= file.size(); at += 512) {
    if (file.compare(at + 257, 5, "ustar") != 0) continue;
    file.replace(at + 148, 8, 8, ' ');
    unsigned sum = 0;
    for (std::size_t i = 0; i < 512; ++i) sum += static_cast<unsigned char>(file[at + i]);
    for (std::size_t digit = 6; digit-- > 0; sum /= 8)
      file[at + 148 + digit] = static_cast<char>('0' + sum % 8);
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chooses the name.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using fastshard::ArchiveIndex;
  std::string file(data, size);
  repair_checksums(file);
  const auto read = [&](std::int64_t offset, std::int64_t count) {
    if (offset < 0 || count < 0) std::abort();
    return file.substr(std::min<std::size_t>(offset, size), count);
  };
  ArchiveIndex::from_bytes(file, 1 << 20);
  try {
    const auto index = ArchiveIndex::scan(read, std::ssize(file), std::ssize(file) % 2 * 1024);
    const auto again = ArchiveIndex::from_bytes(index->to_bytes(), std::ssize(file));
    if (!again || fastshard::in_natural_order(again->names()).size() != index->names().size()) std::abort();
    fastshard::for_each_name(index->names(), [&](std::string_view name) {
      if (again->find(name) == nullptr) std::abort();
    });
  } catch (const fastshard::FormatError&) {  // NOLINT(bugprone-empty-catch): refusing is right.
  }
  return 0;
}
