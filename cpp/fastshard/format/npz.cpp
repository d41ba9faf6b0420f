// Follows Python's zipfile, which np.load uses, wherever archives are odd. Sizes come from the central
// directory: NumPy's local headers may hold 0xFFFFFFFF.
#include "fastshard/format/npz.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "fastshard/format/inflate.hpp"
#include "fastshard/format/npy.hpp"
#include "fastshard/format/plain_headers.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t see_zip64 = 0xFFFFFFFF;
constexpr std::int64_t end_record_bytes = 22;
constexpr std::int64_t zip64_locator_bytes = 20;
constexpr std::int64_t zip64_record_bytes = 56;
constexpr std::int64_t max_deflate_ratio = 1032;     // 258 bytes from two bits.
constexpr std::int64_t max_other_ratio = 2'000'000;  // bzip2 reaches 1.4 million, on zeros.
// For all members together. Deflate would let a small archive hold gigabytes of headers.
constexpr std::int64_t max_headers_bytes = 16 << 20;

[[noreturn]] void damaged(std::string_view what) {
  throw FormatError(
      concat("it is a truncated or damaged .npz archive: ", what, ". It may be half copied; copy it again"));
}

std::string_view slice(std::string_view bytes, std::int64_t at, std::int64_t size) {
  if (at + size > std::ssize(bytes)) damaged("a record is cut short");
  return bytes.substr(at, size);
}

std::int64_t number(std::string_view bytes, std::int64_t at, int size) {
  std::uint64_t value = 0;
  const std::string_view digits = slice(bytes, at, size);
  for (int i = size - 1; i >= 0; --i) value = value << 8 | static_cast<unsigned char>(digits[i]);
  if (value >> 60 != 0) damaged("a size is out of range");
  return static_cast<std::int64_t>(value);
}

// A comment of up to 64 KiB may follow the record, and may itself hold a signature. Then the record is the
// one that a directory precedes.
std::int64_t find_end_record(const ReadBytes& read, std::int64_t size) {
  for (const std::int64_t reach : {1024, 66'000}) {
    const std::int64_t start = std::max<std::int64_t>(0, size - reach);
    const std::string tail = read(start, reach);
    for (std::int64_t at = std::ssize(tail) - end_record_bytes; at >= 0; --at) {
      if (tail.compare(at, 4, "PK\5\6") != 0) continue;
      const std::int64_t place = start + at;
      const std::int64_t length = number(tail, at + 12, 4);
      if (place >= zip64_locator_bytes && read(place - zip64_locator_bytes, 4) == "PK\6\7") return place;
      if (length == 0 || (length <= place && read(place - length, 4) == "PK\1\2")) return place;
    }
  }
  damaged("its directory is missing");
}

struct Directory {
  std::string entries;
  std::int64_t shift = 0;  // The length of whatever precedes the archive, such as an older one.
};

Directory read_directory(const ReadBytes& read, std::int64_t size) {
  std::int64_t end = find_end_record(read, size);
  std::string record = read(end, end_record_bytes);
  std::int64_t count = number(record, 10, 2);
  std::int64_t length = number(record, 12, 4);
  std::int64_t offset = number(record, 16, 4);
  const std::int64_t latest = end - zip64_locator_bytes - zip64_record_bytes;
  if (const std::string locator = latest < 0 ? "" : read(end - zip64_locator_bytes, zip64_locator_bytes);
      locator.starts_with("PK\6\7")) {
    end = read(latest, 4) == "PK\6\6" ? latest : number(locator, 8, 8);
    record = read(end, zip64_record_bytes);
    if (!record.starts_with("PK\6\6")) damaged("its zip64 record is missing");
    count = number(record, 32, 8);
    length = number(record, 40, 8);
    offset = number(record, 48, 8);
  }
  if (count > max_members || length > max_members * 1024) {
    throw FormatError(concat("it has ", count, " members in a directory of ", length,
                             " bytes, over the limit of ", max_members,
                             " members. Stack samples into one array per name"));
  }
  if (length > end) damaged("its directory is longer than the file");
  return {read(end - length, length), end - length - offset};
}

// Names without the UTF-8 flag are in the IBM PC's code page.
std::string from_code_page_437(std::string_view name) {
  constexpr std::u16string_view upper_half =
      u"ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜ¢£¥₧ƒáíóúñÑªº¿⌐¬½¼¡«»░▒▓│┤╡╢╖╕╣║╗╝╜╛┐"
      u"└┴┬├─┼╞╟╚╔╩╦╠═╬╧╨╤╥╙╘╒╓╫╪┘┌█▄▌▐▀αßΓπΣσµτΦΘΩδ∞φε∩≡±≥≤⌠⌡÷≈°∙·√ⁿ²■\u00A0";
  static_assert(upper_half.size() == 128);
  std::string text;
  for (const char byte : name) {
    const unsigned value = static_cast<unsigned char>(byte);
    if (value < 0x80) {
      text += byte;
      continue;
    }
    const unsigned code = upper_half[value - 0x80];
    if (code >= 0x800) text += static_cast<char>(0xE0 | code >> 12);
    text += static_cast<char>(code >= 0x800 ? 0x80 | (code >> 6 & 0x3F) : 0xC0 | code >> 6);
    text += static_cast<char>(0x80 | (code & 0x3F));
  }
  return text;
}

std::string key_of(const std::string& name) {
  return name.substr(0, name.size() - (name.ends_with(".npy") ? 4 : 0));
}

struct Member {
  std::string name;
  bool encrypted = false;
  Deflated place;
};

Member parse_entry(std::string_view directory, std::int64_t& at) {
  const std::string_view fixed = slice(directory, at, 46);
  if (!fixed.starts_with("PK\1\2")) damaged("a directory entry is malformed");
  const std::string_view name = slice(directory, at + 46, number(fixed, 28, 2));
  const std::int64_t flags = number(fixed, 8, 2);
  Member member{
      (flags & 0x800) != 0 ? std::string(name) : from_code_page_437(name), (flags & 1) != 0,
      Deflated{number(fixed, 42, 4), number(fixed, 20, 4), number(fixed, 24, 4),
               static_cast<std::uint32_t>(number(fixed, 16, 4)), static_cast<int>(number(fixed, 10, 2))}};
  const std::string_view extra = slice(directory, at + 46 + std::ssize(name), number(fixed, 30, 2));
  at += 46 + std::ssize(name) + std::ssize(extra) + number(fixed, 32, 2);
  for (std::int64_t block = 0; block + 4 <= std::ssize(extra); block += 4 + number(extra, block + 2, 2)) {
    const std::string_view data = extra.substr(block + 4, number(extra, block + 2, 2));
    const bool is_unicode_name = number(extra, block, 2) == 0x7075 && data.size() > 5 && data[0] == 1;
    if (is_unicode_name && number(data, 1, 4) == zip_crc(name)) member.name = data.substr(5);
    if (number(extra, block, 2) != 1) continue;
    std::int64_t next = 0;
    for (std::int64_t* value : {&member.place.inflated_size, &member.place.size, &member.place.offset}) {
      if (*value != see_zip64) continue;
      *value = number(data, next, 8);
      next += 8;
    }
  }
  member.name.resize(std::min(member.name.find('\0'), member.name.size()));
  return member;
}

// One member for each key of np.load, where the key first occurs. A later member replaces an earlier one, as
// appending to an archive intends, but `x.npy` never replaces `x`.
std::vector<Member> list_members(const Directory& directory) {
  std::vector<Member> members;
  std::map<std::string, std::size_t> positions;
  for (std::int64_t at = 0; at < std::ssize(directory.entries);) {
    Member member = parse_entry(directory.entries, at);
    member.place.offset += directory.shift;
    const auto [found, added] = positions.emplace(key_of(member.name), members.size());
    if (added) {
      members.push_back(std::move(member));
    } else if (member.name.size() <= members[found->second].name.size()) {
      members[found->second] = std::move(member);
    }
  }
  return members;
}

// Nothing if the member is some other file, which np.load would give as bytes.
std::vector<ArrayInfo> parse_member(const ReadBytes& read, const Member& member,
                                    std::int64_t& headers_bytes) {
  const Deflated& place = member.place;
  const bool deflated = place.method != 0;
  if (member.encrypted) throw FormatError("it is encrypted. Unpack the archive");
  if (deflated && place.method != 8 && place.method != 12 && place.method != 14) {
    throw FormatError(concat("it is compressed by ZIP method ", place.method,
                             ", and deflate, bzip2 and LZMA are known. Unpack the archive"));
  }
  if (place.inflated_size / (place.method == 8 ? max_deflate_ratio : max_other_ratio) > place.size &&
      deflated) {
    damaged("a member claims more data than its compressed bytes can hold");
  }
  const std::int64_t size = deflated ? place.inflated_size : place.size;
  std::string start;
  const ReadBytes read_member = [&](std::int64_t offset, std::int64_t wanted) {
    const std::int64_t end = std::min(offset + wanted, size);
    if (end <= offset) return std::string();
    headers_bytes += end - offset;
    if (!deflated) return read(place.offset + offset, end - offset);
    if (end >
        std::ssize(start)) {  // bzip2 decodes a whole block each time, so take the usual header at once.
      start.resize(std::min(std::max<std::int64_t>(end, 128), size));
      inflate_member(read, place, start);
    }
    return start.substr(offset, end - offset);
  };
  if (read_member(0, std::ssize(npy_magic)) != npy_magic) {
    if (!member.name.ends_with(".npy")) return {};
    // bzip2 gives wrong bytes first, and notices at the end of its block.
    if (place.method == 12) damaged("a bzip2 member does not start as a .npy file");
  }
  std::vector<ArrayInfo> arrays = parse_npy(read_member, size);
  for (ArrayInfo& info : arrays) {
    if (deflated) {
      info.deflated = place;
    } else {
      info.offset += place.offset;
    }
  }
  return arrays;
}

void refuse_other_archives(const std::vector<Member>& members) {
  for (const Member& member : members) {
    const std::string_view name = std::string_view(member.name).substr(member.name.rfind('/') + 1);
    if (name == "zarr.json" || name == ".zarray" || name == ".zgroup")
      throw FormatError("it is a zipped Zarr store. Unpack it, and open the folder");
    if (name == "data.pkl") {
      throw FormatError(
          "it is from torch.save. Give it the suffix .pt, and open it apart from other formats");
    }
  }
}

}  // namespace

std::vector<ArrayInfo> parse_npz(const ReadBytes& read, std::int64_t size) {
  std::vector<ArrayInfo> arrays;
  std::set<std::string> names;
  std::int64_t headers_bytes = 0;
  std::vector<Member> members = list_members(read_directory(read, size));
  if (std::ranges::none_of(members, [](const Member& each) { return each.name.ends_with(".npy"); }))
    refuse_other_archives(members);
  for (Member& member : members) {
    // macOS adds a file of attributes for each file that it packs.
    if (member.name.ends_with('/') || member.name.starts_with("__MACOSX/")) continue;
    if (member.place.offset < 0) damaged("a member lies before the start");
    const std::string local = read(member.place.offset, 30);
    if (!local.starts_with("PK\3\4")) damaged("a member's header is missing");
    member.place.offset += 30 + number(local, 26, 2) + number(local, 28, 2);
    if (member.place.offset + member.place.size > size) damaged("a member runs past the end");
    std::vector<ArrayInfo> parts(1);
    try {
      parts = parse_member(read, member, headers_bytes);
    } catch (const FormatError& error) {
      if (!member.name.ends_with(".npy")) continue;
      parts[0].problem = error.what();
    }
    if (headers_bytes > max_headers_bytes) {
      throw FormatError("its members' headers exceed the limit of 16 MiB. Save it again with numpy.savez");
    }
    for (ArrayInfo& info : parts) {
      info.name = concat(key_of(member.name), info.name.empty() ? "" : ".", info.name);
      if (!names.insert(info.name).second) {
        throw FormatError(
            concat("a member and a field of another are both named '", info.name, "'. Rename one"));
      }
      arrays.push_back(std::move(info));
    }
    if (std::ssize(arrays) > max_members) throw FormatError("it has more than 10000 arrays. Stack them");
  }
  if (arrays.empty())
    throw FormatError(
        "it is an archive without arrays in .npy format. Unpack it, or save it with numpy.savez");
  return arrays;
}

std::vector<ArrayInfo> parse_arrays(const ReadBytes& read, std::int64_t size) {
  const std::string start = read(0, 4);
  if (start == "PK\3\4" || start == "PK\5\6") return parse_npz(read, size);
  if (std::optional<ArrayInfo> plain = parse_plain_header(read, size)) return {std::move(*plain)};
  return parse_npy(read, size);
}

}  // namespace fastshard
