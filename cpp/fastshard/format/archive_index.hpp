// Where the members of a tar or a zip lie, and enough of their starts that most need no read to be opened.
#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "fastshard/format/array_info.hpp"

namespace fastshard {

// The cache holds these as they are, so a change needs a new ArchiveIndex::version.
struct ArchiveMember {
  // Why it cannot be read, which matters only if it is asked for.
  enum class Flaw : std::uint8_t { none, encrypted, method, expansion, damaged, sparse, link, continued };
  enum class Start : std::uint8_t {
    other,     // It may have a header, which must be read.
    plain,     // It has none that the core knows.
    in_index,  // The head is a whole .npy header, or all of a short member.
  };

  Deflated place() const { return {offset, stored_size, size, crc, method}; }

  std::int64_t offset = 0;
  std::int64_t stored_size = 0;
  std::int64_t size = 0;
  std::uint32_t crc = 0;
  std::uint32_t name_offset = 0;
  std::uint32_t head_offset = 0;  // Equal heads share one.
  std::uint16_t name_size = 0;
  std::uint16_t head_size = 0;
  std::uint16_t method = 0;  // As a Deflated's, or 0 if it is stored.
  Flaw flaw = Flaw::none;
  Start start = Start::other;
  std::uint32_t has_crc = 0;
};

// Without `./` and `/` at its start.
std::string_view member_name(std::string_view stored);

// Immutable once it is filled. Errors are FormatErrors that read on from the archive's name.
class ArchiveIndex {
 public:
  static constexpr int version = 2;
  static constexpr std::int64_t max_members = 1 << 25;
  static constexpr std::int64_t max_name_bytes = 4096;
  static constexpr std::int64_t max_names_bytes = std::int64_t{1} << 31;
  static constexpr std::int64_t max_head_bytes = 1024;

  // `gap` is the most bytes that are cheaper to read over than to skip.
  static std::unique_ptr<ArchiveIndex> scan(const ReadBytes& read, std::int64_t size, std::int64_t gap);
  // Null if the bytes are not those of an index of a file of that size.
  static std::unique_ptr<ArchiveIndex> from_bytes(std::string_view bytes, std::int64_t size);
  std::string to_bytes() const;

  // For the parsers. `start` has the member's first `max_head_bytes`, or all of it.
  ArchiveMember& add(std::string_view name, ArchiveMember member, std::string_view start);
  void add_folder(std::string_view name);
  void make_link(std::size_t link, const ArchiveMember& target);

  // Files only, in stored order.
  const std::vector<ArchiveMember>& members() const { return members_; }
  // Each is followed by a NUL.
  const std::string& names() const { return names_; }
  // Those that have an entry, which an empty one needs. Each is followed by a slash and a NUL.
  const std::string& folders() const { return folders_; }
  std::string_view name_of(const ArchiveMember& member) const {
    return std::string_view(names_).substr(member.name_offset, member.name_size);
  }
  std::string_view head_of(const ArchiveMember& member) const {
    return std::string_view(heads_).substr(member.head_offset, member.head_size);
  }
  // The last of that name, or null.
  const ArchiveMember* find(std::string_view name) const;
  // Throws unless it is there and can be read.
  const ArchiveMember& readable(std::string_view name) const;

 private:
  void keep_head(ArchiveMember& member, std::string_view start);

  std::vector<ArchiveMember> members_;
  std::string names_;
  std::string folders_;
  std::string heads_;
  std::unordered_map<std::string, std::uint32_t> known_heads_;  // While it is filled.
  mutable std::once_flag hashed_;
  mutable std::vector<std::uint32_t> slots_;  // Open addressing: a member's number plus one, or 0.
};

// Calls visit(name) for each of names that are followed by a NUL.
template <class Visit>
void for_each_name(std::string_view names, const Visit& visit) {
  for (std::size_t end = 0; (end = names.find('\0')) != std::string_view::npos; names.remove_prefix(end + 1))
    visit(names.substr(0, end));
}

// Such names in the order that the same files would have in folders.
std::string in_natural_order(std::string_view names);

}  // namespace fastshard
