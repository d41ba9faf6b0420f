#include "fastshard/format/archive_index.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "fastshard/format/inflate.hpp"
#include "fastshard/format/npy.hpp"
#include "fastshard/format/tar.hpp"
#include "fastshard/format/window.hpp"
#include "fastshard/format/zip.hpp"

namespace fastshard {
namespace {

using Flaw = ArchiveMember::Flaw;
using Counts = std::array<std::uint64_t, 4>;  // Members, and the bytes of names, heads and folders.

static_assert(std::has_unique_object_representations_v<ArchiveMember>);

constexpr std::int64_t short_member_bytes = 24;  // Any int64 as text, with a line end.
constexpr std::size_t max_heads_bytes = 1 << 28;

std::int64_t npy_header_bytes(std::string_view start) {
  if (start.size() < 12 || !start.starts_with(npy_magic)) return 0;
  const auto byte = [&](int at) { return std::int64_t{static_cast<unsigned char>(start[at])}; };
  return byte(8) + (byte(9) << 8) + (byte(6) == 1 ? 10 : 12 + (byte(10) << 16) + (byte(11) << 24));
}

bool may_have_header(std::string_view start) {
  constexpr std::string_view magics[] = {
      npy_magic,          "PK\3\4",          "PK\5\6", "RIF",   "RF64",
      "version http",     "<!DOC",           "<!doc",  "<html", "\x89HDF",
      "\x88\xD8\x34\x01", "\xA1\xD9\x34\x01"};  // The last two are llm.c's.
  return std::ranges::any_of(magics, [&](std::string_view magic) { return start.starts_with(magic); });
}

std::string start_of(const ReadBytes& read, const Deflated& place) {
  if (place.method == 0) return read(place.offset, std::min(place.size, ArchiveIndex::max_head_bytes));
  std::string start(std::min<std::int64_t>(place.inflated_size, 128), '\0');  // NumPy's usual header.
  inflate_member(read, place, start);
  const std::int64_t header = std::min(npy_header_bytes(start), place.inflated_size);
  if (header > std::ssize(start) && header <= ArchiveIndex::max_head_bytes) {
    start.resize(header);
    inflate_member(read, place, start);
  }
  return start;
}

Flaw flaw_of(const zip::Entry& entry) {
  if (entry.encrypted) return Flaw::encrypted;
  if (entry.is_link) return Flaw::link;
  if (!zip::is_known_method(entry.place.method)) return Flaw::method;
  if (entry.place.method == 0 && entry.place.size != entry.place.inflated_size) return Flaw::damaged;
  return zip::expands_too_far(entry.place) ? Flaw::expansion : Flaw::none;
}

void scan_zip(const ReadBytes& read, std::int64_t size, std::int64_t gap, ArchiveIndex& index) {
  const zip::Directory directory = zip::find_directory(read, size);
  if (directory.length > ArchiveIndex::max_names_bytes)
    throw FormatError("its directory is over the limit of 2 GiB. Split it into several archives");
  if (directory.shift != 0)
    zip::damaged("its last directory is that of an archive within it, or of one that was joined to it");
  Window window(read, size, gap);
  const ReadBytes nearby = std::ref(window);
  std::int64_t count = 0;
  zip::for_each_entry(read, directory, [&](zip::Entry entry) {
    ++count;
    if (entry.name.ends_with('/')) return index.add_folder(entry.name);
    zip::find_data(nearby, size, entry);
    const Deflated& place = entry.place;
    if (place.offset + place.size > directory.offset)
      zip::damaged(concat("its member ", entry.name, " runs into the directory"));
    ArchiveMember member{.offset = place.offset,
                         .stored_size = place.size,
                         .size = place.inflated_size,
                         .crc = place.crc,
                         .method = static_cast<std::uint16_t>(place.method),
                         .flaw = flaw_of(entry),
                         .has_crc = 1};
    std::string start;
    try {
      if (member.flaw == Flaw::none) start = start_of(nearby, place);
    } catch (const FormatError&) {
      member.flaw = Flaw::damaged;
    }
    index.add(entry.name, member, start);
  });
  // Without zip64 the count wraps, or stops at its largest.
  if (count % 0x10000 != directory.count % 0x10000 && directory.count != 0xFFFF)
    zip::damaged(concat("its directory has ", count, " of its ", directory.count, " members"));
}

std::string_view explain(const ArchiveMember& member) {
  switch (member.flaw) {
    case Flaw::encrypted:
      return "is encrypted. Unpack the archive";
    case Flaw::method:
      return "is compressed by another method than deflate, bzip2 or LZMA. Unpack the archive";
    case Flaw::expansion:
      return "claims more data than its compressed bytes can hold. Copy the archive again";
    case Flaw::sparse:
      return "is stored as a sparse file, without its holes. Pack it again without --sparse";
    case Flaw::link:
      return member.has_crc != 0 ? "is a link, which is not followed in a zip. Pack it again without -y"
                                 : "is a link that leads to no file in the archive. Pack it with tar -h";
    case Flaw::continued:
      return "began in another volume. Unpack the volumes";
    default:
      return "is damaged. Copy the archive again";
  }
}

// As Python compares lists of text and numbers, in turns, and then the whole texts.
int compare_naturally(std::string_view left, std::string_view right) {
  const auto take = [](std::string_view& text, bool digits) {
    std::size_t size = 0;
    while (size < text.size() && (text[size] >= '0' && text[size] <= '9') == digits) ++size;
    std::string_view piece = text.substr(0, size);
    text.remove_prefix(size);
    if (digits) piece.remove_prefix(std::min(piece.find_first_not_of('0'), size));
    return piece;
  };
  const int as_text = left.compare(right);
  for (bool digits = false; as_text != 0 && !(left.empty() && right.empty()); digits = !digits) {
    if (left.empty() || right.empty()) return left.empty() ? -1 : 1;
    const std::string_view ours = take(left, digits);
    const std::string_view theirs = take(right, digits);
    if (digits && ours.size() != theirs.size()) return ours.size() < theirs.size() ? -1 : 1;
    if (const int order = ours.compare(theirs); order != 0) return order;
  }
  return as_text;
}

bool comes_before(std::string_view left, std::string_view right) {
  constexpr std::size_t none = std::string_view::npos;
  while (true) {
    const std::size_t ours = left.find('/');
    const std::size_t theirs = right.find('/');
    if (ours == none && theirs == none) break;
    if (ours == none || theirs == none) return ours == none;  // A folder's files precede its folders.
    if (const int order = compare_naturally(left.substr(0, ours), right.substr(0, theirs)); order != 0)
      return order < 0;
    left.remove_prefix(ours + 1);
    right.remove_prefix(theirs + 1);
  }
  const int order = compare_naturally(left.substr(0, left.rfind('.')), right.substr(0, right.rfind('.')));
  return order != 0 ? order < 0 : left < right;
}

}  // namespace

std::string_view member_name(std::string_view stored) {
  while (stored.starts_with('/') || stored.starts_with("./")) stored.remove_prefix(1);
  return stored.substr(0, stored.find('\0'));
}

std::unique_ptr<ArchiveIndex> ArchiveIndex::scan(const ReadBytes& read, std::int64_t size, std::int64_t gap) {
  auto index = std::make_unique<ArchiveIndex>();
  const std::string start = read(0, 512);
  if (!is_tar_header(start) && (start.starts_with("PK\3\4") || start.starts_with("PK\5\6"))) {
    scan_zip(read, size, gap, *index);
  } else {
    Window window(read, size, gap);
    scan_tar(window, *index);
  }
  index->known_heads_ = {};
  return index;
}

ArchiveMember& ArchiveIndex::add(std::string_view name, ArchiveMember member, std::string_view start) {
  name = member_name(name);
  if (std::ssize(name) > max_name_bytes) {
    throw FormatError(concat("the name of its member ", name.substr(0, 80), "... is over the limit of ",
                             max_name_bytes, " bytes. Rename it"));
  }
  if (std::ssize(members_) == max_members || std::ssize(names_) > max_names_bytes) {
    throw FormatError(concat("it is over the limit of ", max_members,
                             " members, or of 2 GiB of names. Split it into several archives"));
  }
  member.name_offset = names_.size();
  member.name_size = name.size();
  (names_ += name) += '\0';
  keep_head(member, start);
  return members_.emplace_back(member);
}

void ArchiveIndex::add_folder(std::string_view name) {
  name = member_name(name);
  if (name.ends_with('/')) name.remove_suffix(1);
  if (std::ssize(folders_) > max_names_bytes)
    throw FormatError("it is over the limit of 2 GiB of names. Split it into several archives");
  if (!name.empty()) ((folders_ += name) += '/') += '\0';
}

void ArchiveIndex::keep_head(ArchiveMember& member, std::string_view start) {
  const std::int64_t wanted = member.size <= short_member_bytes ? member.size : npy_header_bytes(start);
  if (wanted == 0 || wanted > std::ssize(start) || heads_.size() > max_heads_bytes) {
    if (member.size > 0 && !may_have_header(start)) member.start = ArchiveMember::Start::plain;
    return;
  }
  const auto [known, added] = known_heads_.try_emplace(std::string(start.substr(0, wanted)), heads_.size());
  if (added) heads_ += known->first;
  member.start = ArchiveMember::Start::in_index;
  member.head_offset = known->second;
  member.head_size = wanted;
}

void ArchiveIndex::make_link(std::size_t link, const ArchiveMember& target) {
  const ArchiveMember own = std::exchange(members_[link], target);
  members_[link].name_offset = own.name_offset;
  members_[link].name_size = own.name_size;
}

std::string ArchiveIndex::to_bytes() const {
  const Counts counts{members_.size(), names_.size(), heads_.size(), folders_.size()};
  std::string bytes(reinterpret_cast<const char*>(counts.data()), sizeof counts);
  bytes.append(reinterpret_cast<const char*>(members_.data()), members_.size() * sizeof(ArchiveMember));
  return bytes.append(names_).append(heads_).append(folders_);
}

std::unique_ptr<ArchiveIndex> ArchiveIndex::from_bytes(std::string_view bytes, std::int64_t size) {
  Counts counts{};
  if (bytes.size() < sizeof counts) return nullptr;
  std::memcpy(counts.data(), bytes.data(), sizeof counts);
  bytes.remove_prefix(sizeof counts);
  const std::size_t table = counts[0] * sizeof(ArchiveMember);
  if (std::ranges::max(counts) > bytes.size() || table + counts[1] + counts[2] + counts[3] != bytes.size())
    return nullptr;
  auto index = std::make_unique<ArchiveIndex>();
  index->members_.resize(counts[0]);
  std::copy_n(bytes.begin(), table, reinterpret_cast<char*>(index->members_.data()));
  index->names_ = bytes.substr(table, counts[1]);
  index->heads_ = bytes.substr(table + counts[1], counts[2]);
  index->folders_ = bytes.substr(table + counts[1] + counts[2]);
  const auto is_within = [&](const ArchiveMember& each) {
    return each.offset >= 0 && each.stored_size >= 0 && each.stored_size <= size - each.offset &&
           each.size >= 0 && std::size_t{each.name_offset} + each.name_size < counts[1] &&
           std::size_t{each.head_offset} + each.head_size <= counts[2];
  };
  return std::ranges::all_of(index->members_, is_within) ? std::move(index) : nullptr;
}

const ArchiveMember* ArchiveIndex::find(std::string_view name) const {
  const auto slot_of = [&](std::string_view wanted) -> std::uint32_t& {
    for (std::size_t at = std::hash<std::string_view>()(wanted);; ++at) {
      std::uint32_t& slot = slots_[at & (slots_.size() - 1)];
      if (slot == 0 || name_of(members_[slot - 1]) == wanted) return slot;
    }
  };
  std::call_once(hashed_, [&] {
    slots_.resize(std::bit_ceil(2 * members_.size() + 1));
    for (std::size_t at = 0; at < members_.size(); ++at) slot_of(name_of(members_[at])) = at + 1;
  });
  const std::uint32_t slot = slot_of(name);
  return slot == 0 ? nullptr : &members_[slot - 1];
}

const ArchiveMember& ArchiveIndex::readable(std::string_view name) const {
  const ArchiveMember* member = find(name);
  if (member == nullptr)
    throw FormatError(concat("it has no member ", name, ". Restore the archive, or make the Dataset again"));
  if (member->flaw != Flaw::none) throw FormatError(concat("its member ", name, ' ', explain(*member)));
  return *member;
}

std::string in_natural_order(std::string_view names) {
  std::vector<std::string_view> all;
  for_each_name(names, [&](std::string_view name) { all.push_back(name); });
  if (std::ranges::is_sorted(all, comes_before)) return std::string(names);
  std::ranges::sort(all, comes_before);
  std::string sorted;
  sorted.reserve(names.size());
  for (const std::string_view name : all) (sorted += name) += '\0';
  return sorted;
}

}  // namespace fastshard
