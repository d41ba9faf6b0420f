// Sizes come from the central directory: local headers may hold 0 or 0xFFFFFFFF.
#include "fastshard/format/zip.hpp"

#include <algorithm>

#include "fastshard/format/inflate.hpp"

namespace fastshard::zip {
namespace {

constexpr std::int64_t see_zip64 = 0xFFFFFFFF;
constexpr std::int64_t end_record_bytes = 22;
constexpr std::int64_t zip64_locator_bytes = 20;
constexpr std::int64_t zip64_record_bytes = 56;
constexpr std::int64_t max_deflate_ratio = 1032;     // 258 bytes from two bits.
constexpr std::int64_t max_other_ratio = 2'000'000;  // bzip2 reaches 1.4 million, on zeros.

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

Entry parse_entry(std::string_view directory, std::int64_t& at) {
  const std::string_view fixed = slice(directory, at, 46);
  if (!fixed.starts_with("PK\1\2")) damaged("a directory entry is malformed");
  const std::string_view name = slice(directory, at + 46, number(fixed, 28, 2));
  const std::int64_t flags = number(fixed, 8, 2);
  const bool is_link = fixed[5] == 3 && number(fixed, 40, 2) >> 12 == 0xA;  // Unix, and its type of file.
  Entry member{
      (flags & 0x800) != 0 ? std::string(name) : from_code_page_437(name), (flags & 1) != 0, is_link,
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

}  // namespace

void damaged(std::string_view what) {
  throw FormatError(
      concat("it is a truncated or damaged zip archive: ", what, ". It may be half copied; copy it again"));
}

Directory find_directory(const ReadBytes& read, std::int64_t size) {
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
  if (length > end) damaged("its directory is longer than the file");
  return {count, end - length, length, end - length - offset};
}

void for_each_entry(const ReadBytes& read, const Directory& directory,
                    const std::function<void(Entry)>& visit) {
  const std::string entries = read(directory.offset, directory.length);
  for (std::int64_t at = 0; at < std::ssize(entries);) {
    Entry entry = parse_entry(entries, at);
    entry.place.offset += directory.shift;
    visit(std::move(entry));
  }
}

void find_data(const ReadBytes& read, std::int64_t size, Entry& entry) {
  const auto fail = [&](std::string_view what) { damaged(concat("its member ", entry.name, ' ', what)); };
  if (entry.place.offset < 0) fail("lies before the start");
  if (entry.place.offset > size) fail("lies past the end");
  const std::string local = read(entry.place.offset, 30);
  if (!local.starts_with("PK\3\4")) fail("has no header");
  entry.place.offset += 30 + number(local, 26, 2) + number(local, 28, 2);
  if (entry.place.offset + entry.place.size > size) fail("runs past the end");
}

bool is_known_method(int method) { return method == 0 || method == 8 || method == 12 || method == 14; }

bool expands_too_far(const Deflated& place) {
  return place.method != 0 &&
         place.inflated_size / (place.method == 8 ? max_deflate_ratio : max_other_ratio) > place.size;
}

}  // namespace fastshard::zip
