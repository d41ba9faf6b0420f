// Sizes come from the ZIP central directory: NumPy's local headers may hold 0xFFFFFFFF.
#include "fastshard/format/npz.hpp"

#include <algorithm>
#include <set>

#include "fastshard/format/inflate.hpp"
#include "fastshard/format/npy.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t see_zip64 = 0xFFFFFFFF;
constexpr std::int64_t max_deflate_ratio = 1032;  // 258 bytes from two bits.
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

std::string read_directory(const ReadBytes& read, std::int64_t size) {
  std::string tail;
  std::size_t found = std::string::npos;
  for (const std::int64_t reach : {1024, 66'000}) {  // A comment of up to 64 KiB may follow the record.
    tail = read(std::max<std::int64_t>(0, size - reach), reach);
    found = tail.rfind("PK\5\6");
    if (found != std::string::npos && found >= 20) break;
  }
  if (found == std::string::npos) damaged("its directory is missing");
  const auto at = static_cast<std::int64_t>(found);
  std::int64_t count = number(tail, at + 10, 2);
  std::int64_t length = number(tail, at + 12, 4);
  std::int64_t offset = number(tail, at + 16, 4);
  if (at >= 20 && slice(tail, at - 20, 4) == "PK\6\7") {
    const std::string record = read(number(tail, at - 12, 8), 56);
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
  if (offset + length > size) damaged("its directory lies past the end");
  return read(offset, length);
}

struct Member {
  std::string name;
  std::int64_t method = 0;
  bool encrypted = false;
  Deflated place;
};

Member parse_entry(std::string_view directory, std::int64_t& at) {
  const std::string_view fixed = slice(directory, at, 46);
  if (!fixed.starts_with("PK\1\2")) damaged("a directory entry is malformed");
  Member member{std::string(slice(directory, at + 46, number(fixed, 28, 2))), number(fixed, 10, 2),
                (number(fixed, 8, 2) & 1) != 0,
                Deflated{number(fixed, 42, 4), number(fixed, 20, 4), number(fixed, 24, 4),
                         static_cast<std::uint32_t>(number(fixed, 16, 4))}};
  const std::string_view extra = slice(directory, at + 46 + std::ssize(member.name), number(fixed, 30, 2));
  at += 46 + std::ssize(member.name) + std::ssize(extra) + number(fixed, 32, 2);
  for (std::int64_t block = 0; block + 4 <= std::ssize(extra); block += 4 + number(extra, block + 2, 2)) {
    if (number(extra, block, 2) != 1) continue;
    std::int64_t next = block + 4;
    for (std::int64_t* value : {&member.place.inflated_size, &member.place.size, &member.place.offset}) {
      if (*value != see_zip64) continue;
      *value = number(extra, next, 8);
      next += 8;
    }
  }
  return member;
}

std::vector<ArrayInfo> parse_member(const ReadBytes& read, const Member& member,
                                    std::int64_t& headers_bytes) {
  const Deflated& place = member.place;
  const bool deflated = member.method == 8;
  if (member.encrypted || (member.method != 0 && !deflated)) {
    throw FormatError("it is encrypted, or compressed by a method other than deflate. Unpack the archive");
  }
  if (deflated && place.inflated_size / max_deflate_ratio > place.size) {
    damaged("a member claims more data than its compressed bytes can hold");
  }
  const std::int64_t size = deflated ? place.inflated_size : place.size;
  std::vector<ArrayInfo> arrays = parse_npy(
      [&](std::int64_t offset, std::int64_t wanted) {
        const std::int64_t end = std::min(offset + wanted, size);
        if (end <= offset) return std::string();
        headers_bytes += end - offset;
        if (!deflated) return read(place.offset + offset, end - offset);
        std::string start(end, '\0');
        inflate_member(read, place, start);
        return start.substr(offset);
      },
      size);
  for (ArrayInfo& info : arrays) {
    if (deflated) {
      info.deflated = place;
    } else {
      info.offset += place.offset;
    }
  }
  return arrays;
}

}  // namespace

std::vector<ArrayInfo> parse_npz(const ReadBytes& read, std::int64_t size) {
  const std::string directory = read_directory(read, size);
  std::vector<ArrayInfo> arrays;
  std::set<std::string> names;
  std::int64_t headers_bytes = 0;
  for (std::int64_t at = 0; at < std::ssize(directory);) {
    Member member = parse_entry(directory, at);
    if (!member.name.ends_with(".npy")) continue;
    member.name.resize(member.name.size() - 4);
    const std::string local = read(member.place.offset, 30);
    if (!local.starts_with("PK\3\4")) damaged("a member's header is missing");
    member.place.offset += 30 + number(local, 26, 2) + number(local, 28, 2);
    if (member.place.offset + member.place.size > size) damaged("a member runs past the end");
    std::vector<ArrayInfo> parts(1);
    try {
      parts = parse_member(read, member, headers_bytes);
    } catch (const FormatError& error) {
      parts[0].problem = error.what();
    }
    if (headers_bytes > max_headers_bytes) {
      throw FormatError("its members' headers exceed the limit of 16 MiB. Save it again with numpy.savez");
    }
    for (ArrayInfo& info : parts) {
      info.name = info.name.empty() ? member.name : concat(member.name, '.', info.name);
      if (!names.insert(info.name).second) damaged(concat("two members are named '", info.name, "'"));
      arrays.push_back(std::move(info));
    }
    if (std::ssize(arrays) > max_members) throw FormatError("it has more than 10000 arrays. Stack them");
  }
  if (arrays.empty()) throw FormatError("it is an archive without .npy members. Save it with numpy.savez");
  return arrays;
}

std::vector<ArrayInfo> parse_arrays(const ReadBytes& read, std::int64_t size) {
  const std::string start = read(0, 4);
  return start == "PK\3\4" || start == "PK\5\6" ? parse_npz(read, size) : parse_npy(read, size);
}

}  // namespace fastshard
