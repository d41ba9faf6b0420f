// Follows np.load wherever archives are odd.
#include "fastshard/format/npz.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "fastshard/format/inflate.hpp"
#include "fastshard/format/npy.hpp"
#include "fastshard/format/plain_headers.hpp"
#include "fastshard/format/zip.hpp"

namespace fastshard {
namespace {

// For all members together. Deflate would let a small archive hold gigabytes of headers.
constexpr std::int64_t max_headers_bytes = 16 << 20;

std::string key_of(const std::string& name) {
  return name.substr(0, name.size() - (name.ends_with(".npy") ? 4 : 0));
}

// One member for each key of np.load, where the key first occurs. A later member replaces an earlier one, as
// appending to an archive intends, but `x.npy` never replaces `x`.
std::vector<zip::Entry> list_members(const ReadBytes& read, std::int64_t size) {
  const zip::Directory directory = zip::find_directory(read, size);
  if (directory.count > max_members || directory.length > max_members * 1024) {
    throw FormatError(concat("it has ", directory.count, " members in a directory of ", directory.length,
                             " bytes, over the limit of ", max_members,
                             " members. Stack samples into one array per name, or name it .zip"));
  }
  std::vector<zip::Entry> members;
  std::map<std::string, std::size_t> positions;
  zip::for_each_entry(read, directory, [&](zip::Entry member) {
    const auto [found, added] = positions.emplace(key_of(member.name), members.size());
    if (added) {
      members.push_back(std::move(member));
    } else if (member.name.size() <= members[found->second].name.size()) {
      members[found->second] = std::move(member);
    }
  });
  return members;
}

// Nothing if the member is some other file, which np.load would give as bytes.
std::vector<ArrayInfo> parse_member(const ReadBytes& read, const zip::Entry& member,
                                    std::int64_t& headers_bytes) {
  const Deflated& place = member.place;
  const bool deflated = place.method != 0;
  if (member.encrypted) throw FormatError("it is encrypted. Unpack the archive");
  if (!zip::is_known_method(place.method)) {
    throw FormatError(concat("it is compressed by ZIP method ", place.method,
                             ", and deflate, bzip2 and LZMA are known. Unpack the archive"));
  }
  if (zip::expands_too_far(place))
    zip::damaged("a member claims more data than its compressed bytes can hold");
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
    if (place.method == 12) zip::damaged("a bzip2 member does not start as a .npy file");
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

void refuse_other_archives(const std::vector<zip::Entry>& members) {
  for (const zip::Entry& member : members) {
    const std::string_view name = std::string_view(member.name).substr(member.name.rfind('/') + 1);
    if (name == "zarr.json" || name == ".zarray" || name == ".zgroup")
      throw FormatError("it is a zipped Zarr store. Give it the suffix .zip");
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
  std::vector<zip::Entry> members = list_members(read, size);
  if (std::ranges::none_of(members, [](const zip::Entry& each) { return each.name.ends_with(".npy"); }))
    refuse_other_archives(members);
  for (zip::Entry& member : members) {
    // macOS adds a file of attributes for each file that it packs.
    if (member.name.ends_with('/') || member.name.starts_with("__MACOSX/")) continue;
    zip::find_data(read, size, member);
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
