#include "fastshard/files/members.hpp"

#include <charconv>

#include "fastshard/format/inflate.hpp"
#include "fastshard/format/window.hpp"

namespace fastshard {
namespace {

using Start = ArchiveMember::Start;

constexpr std::int64_t member_start_bytes = 4096;
constexpr std::int64_t max_inflated_header_bytes = 2 << 20;

std::int64_t number_in(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  text = text.substr(0, text.find_last_not_of(blanks) + 1);
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw FormatError(
        "it is not one whole number as text, which its suffix promises. For its bytes, give "
        "raw_dtype='uint8' and sample_axis=None");
  }
  return value;
}

ArrayInfo dense_array(DType type, Shape shape) {
  ArrayInfo info;
  info.dtype = type;
  info.item_size = size_of(type);
  info.strides = dense_strides(shape, info.item_size);
  info.shape = std::move(shape);
  return info;
}

void parse_by_reading(ScannedFile& kind, const ArchiveMember& member, const std::optional<RawFormat>& raw,
                      const ReadBytes& archive) {
  const ReadBytes read = [&](std::int64_t offset, std::int64_t size) {
    size = std::min(size, member.size - offset);
    if (member.method == 0) return archive(member.offset + offset, size);
    if (offset + size > max_inflated_header_bytes) return std::string();
    std::string start(offset + size, '\0');
    inflate_member(archive, member.place(), start);
    return start.substr(offset);
  };
  const std::string start = read(0, member_start_bytes);
  if (member.method != 0 && start.starts_with("PK\3\4") && (!raw || kind.file.path.ends_with(".npz")))
    throw FormatError("it is an archive that is compressed within another. Pack it with zip -0");
  parse_file(kind, start, read, raw);
}

}  // namespace

MemberArrays::MemberArrays(std::string archive, std::pair<std::int64_t, std::int64_t> described_version,
                           std::shared_ptr<const ArchiveIndex> members, std::string chosen,
                           MemberForm taken_for, const std::optional<RawFormat>& raw, const ReadBytes& read)
    : path(std::move(archive)),
      version(described_version),
      index(std::move(members)),
      names(std::move(chosen)),
      form(taken_for),
      numbers(std::make_shared<std::vector<std::int64_t>>()) {
  Window window(read, version.first, 0);
  const ReadBytes nearby = std::ref(window);
  const bool are_bare = raw && raw->offset;
  const bool is_any_file = raw && raw->any_file;
  const auto describe = [&](const ArchiveMember& member, std::string_view name) {
    ScannedFile kind{{concat(path, '/', name), {.size = member.size}}, {}};
    if (form != MemberForm::arrays) {
      const bool is_number = form == MemberForm::number;
      kind.arrays = {is_number ? dense_array(DType::int64, {}) : dense_array(DType::uint8, {member.size})};
    } else if (member.start == Start::in_index) {
      const std::string head(index->head_of(member));
      const auto within_head = [&](std::int64_t offset, std::int64_t size) {
        return head.substr(std::min(offset, std::ssize(head)), size);
      };
      parse_file(kind, head, within_head, raw);
    } else if ((member.start == Start::plain || is_any_file) && are_bare &&
               !kinds.empty()) {  // The first tells a wrong format.
      kind.headerless = true;
      kind.arrays = {headerless_array(*raw, member.size)};
    } else {
      parse_by_reading(kind, member, raw, nearby);
    }
    return kind;
  };
  // By size and head, which is all that these depend on.
  std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t> known;
  for_each_name(names, [&](std::string_view name) {
    const ArchiveMember* member = nullptr;
    try {
      member = &index->readable(name);
      std::pair<std::int64_t, std::int64_t> key{form == MemberForm::number ? 0 : member->size, -1};
      if (form == MemberForm::number) numbers->push_back(number_in(index->head_of(*member)));
      if (form == MemberForm::arrays && member->start == Start::in_index) key.second = member->head_offset;
      if (form == MemberForm::arrays && member->start == Start::other) key.second = -2 - std::ssize(entries);
      const auto [found, is_new] = known.try_emplace(key, std::ssize(kinds));
      if (is_new) kinds.push_back(describe(*member, name));
      entries.push_back({member, found->second});
    } catch (const FormatError& error) {
      throw FormatError(concat(path, member != nullptr ? concat('/', name) : "", ": ", error.what(), '.'));
    }
  });
}

ArrayInfo MemberArrays::placed(std::int64_t entry, ArrayInfo info) const {
  const ArchiveMember& member = *entries[entry].member;
  if (form == MemberForm::number) {
    info.offset = entry * info.item_size;
  } else if (member.method != 0 && member.size > 0) {
    info.deflated = member.place();
  } else {
    (info.deflated ? info.deflated->offset : info.offset) += member.offset;
  }
  return info;
}

}  // namespace fastshard
