// Python's tarfile takes a minute for a million members, and ends without a word at a damaged header.
#include "fastshard/format/tar.hpp"

#include <bit>
#include <charconv>
#include <utility>

#include "fastshard/format/foreign.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t tar_block = 512;
constexpr std::int64_t tar_record = 20 * tar_block;
constexpr std::int64_t max_extension_bytes = 1 << 20;
constexpr std::int64_t max_padding_bytes = 4 << 20;
constexpr int max_link_steps = 16;

std::string_view up_to_nul(std::string_view text) { return text.substr(0, text.find('\0')); }
bool is_zeros(std::string_view bytes) { return bytes.find_first_not_of('\0') == std::string_view::npos; }

std::optional<std::int64_t> whole_number(std::string_view text, int base) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  const bool valid =
      error == std::errc() && end == text.data() + text.size() && value >= 0 && value >> 60 == 0;
  return valid ? std::optional(value) : std::nullopt;
}

// Octal, or GNU's base 256 for sizes from 8 GiB.
std::optional<std::int64_t> tar_number(std::string_view field) {
  if (field[0] == '\x80') {
    std::int64_t value = 0;
    for (const char byte : field.substr(1)) {
      if (value >> 52 != 0) return std::nullopt;
      value = value << 8 | static_cast<unsigned char>(byte);
    }
    return value;
  }
  field = up_to_nul(field);
  field.remove_prefix(std::min(field.find_first_not_of(' '), field.size()));
  return field.empty() ? 0 : whole_number(field.substr(0, field.find_last_not_of(' ') + 1), 8);
}

// Where a symbolic link leads, by the names alone. Empty if that is outside the archive.
std::string resolved(std::string_view link, std::string_view target) {
  if (target.starts_with('/')) return {};
  std::string path(link.substr(0, link.rfind('/') + 1));
  for (std::size_t at = 0, end = 0; at < target.size(); at = end + 1) {
    end = std::min(target.find('/', at), target.size());
    const std::string_view part = target.substr(at, end - at);
    if (part == "..") {
      if (path.empty()) return {};
      path.pop_back();
      path.resize(path.rfind('/') + 1);
    } else if (!part.empty() && part != ".") {
      (path += part) += '/';
    }
  }
  return path.substr(0, path.size() - (path.empty() ? 0 : 1));
}

class TarScan {
 public:
  TarScan(Window& file, ArchiveIndex& index) : file_(file), index_(index) {}

  void run() {
    while (true) {
      header_ = file_.view(at_, tar_block);
      if (at_ == 0 && !is_tar_header(header_)) check_start();
      if (std::ssize(header_) < tar_block) fail("it ends without its end mark");
      if (is_zeros(header_)) break;
      if (!is_tar_header(header_)) fail("a header is malformed");
      take_entry();
    }
    check_end();
    follow_links();
  }

 private:
  // What PAX and GNU say of the next member, ahead of its header.
  struct Extension {
    std::optional<std::string> name;
    std::optional<std::string> target;
    std::optional<std::int64_t> size;
    std::optional<std::string> sparse_name;
    bool sparse = false;
  };

  [[noreturn]] static void damaged(std::string_view what) {
    throw FormatError(
        concat("it is a truncated or damaged tar archive: ", what, ". It may be half copied; copy it again"));
  }

  [[noreturn]] void fail(std::string_view what) const {
    const std::vector<ArchiveMember>& members = index_.members();
    damaged(concat(what, ", at byte ", at_,
                   members.empty() ? "" : concat(", after its member ", index_.name_of(members.back()))));
  }

  void check_start() const {
    if (header_.empty()) throw FormatError("it is empty (0 bytes). Copy it again or remove it");
    if (header_.starts_with("version https://git-lfs"))
      throw FormatError("it is a Git LFS pointer, not the data. Fetch the data with `git lfs pull`");
    const Foreign* foreign = foreign_format(header_);
    if (is_zeros(header_) || header_.find("ustar") == 257) return;
    throw FormatError(concat("it is ", foreign != nullptr ? concat(foreign->what, ", not") : "not",
                             " a tar or zip archive. Check what wrote it, or copy it again"));
  }

  // Members may hide behind a hole that a copy has left, or in a second archive.
  void check_end() {
    if (file_.size() - at_ > max_padding_bytes) fail("over 4 MiB follow its end mark");
    for (std::int64_t at = at_; at < file_.size(); at += tar_block) {
      const std::string_view block = file_.view(at, tar_block);
      if (is_zeros(block)) continue;
      if (is_tar_header(block)) fail("members follow its end mark, as if archives had been joined with cat");
      // Old writers fill their last record with whatever their buffer held.
      if (at < at_ + 2 * tar_block || file_.size() - at > tar_record) fail("data follows its end mark");
    }
    if (!is_padding(file_.size() - at_ - 2 * tar_block)) {
      throw FormatError(concat("it has only zeros from byte ", at_,
                               " on, more than a tar is padded with. A download may have ",
                               "stopped there; copy it again. If it is whole, cut it with `truncate -s ",
                               at_ + 2 * tar_block, '`'));
    }
  }

  // Writers fill their last record. Where the size suits the usual one, a larger is not believed.
  bool is_padding(std::int64_t bytes) const {
    if (bytes < tar_record) return true;
    const auto record = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(bytes) + 1));
    return at_ > 0 && file_.size() % tar_record != 0 && file_.size() % record == 0;
  }

  void take_entry() {
    const char type = header_[156];
    const std::optional<std::int64_t> stated = tar_number(std::string_view(header_).substr(124, 12));
    if (!stated) fail("a size is malformed");
    at_ += tar_block;
    if (std::string_view("LKxXg").find(type) != std::string_view::npos) return take_extension(type, *stated);
    const Extension given = std::exchange(next_, {});
    const std::string name = given.sparse_name.value_or(given.name.value_or(name_in_header()));
    if (type == '1' || type == '2') {
      const std::string target = given.target.value_or(std::string(up_to_nul(header_.substr(157, 100))));
      links_[index_.members().size()] =
          type == '1' ? std::string(member_name(target)) : resolved(member_name(name), target);
      index_.add(name, {.flaw = ArchiveMember::Flaw::link}, {});
    }
    if (type == '5' || type == 'D' || name.ends_with('/')) index_.add_folder(name);
    if (type >= '1' && type <= '6') return;  // Links, devices, folders and pipes have no data.
    for (bool more = type == 'S' && header_[482] != 0; more; at_ += tar_block) {  // GNU's map of the holes.
      const std::string_view block = file_.view(at_, tar_block);
      more = std::ssize(block) == tar_block && block[504] != 0;
    }
    const std::int64_t size = given.size.value_or(*stated);
    if (size > file_.size() - at_)
      damaged(concat("its member ", name, " ends at byte ", at_ + size, ", and the file has ", file_.size()));
    ArchiveMember member{.offset = at_, .stored_size = size, .size = size};
    if (type == 'S' || given.sparse) member.flaw = ArchiveMember::Flaw::sparse;
    if (type == 'M') member.flaw = ArchiveMember::Flaw::continued;
    // GNU also has listings of folders, and labels of volumes.
    if (type != 'D' && type != 'V' && !name.ends_with('/'))
      index_.add(name, member, file_.view(at_, std::min(size, ArchiveIndex::max_head_bytes)));
    skip(size);
  }

  std::string name_in_header() const {
    const std::string_view block = header_;
    const std::string_view name = up_to_nul(block.substr(0, 100));
    const bool is_posix = block.substr(257, 6) == std::string_view("ustar\0", 6);  // GNU keeps times there.
    const std::string_view prefix = is_posix ? up_to_nul(block.substr(345, 155)) : "";
    return prefix.empty() ? std::string(name) : concat(prefix, '/', name);
  }

  void take_extension(char type, std::int64_t size) {
    if (size > max_extension_bytes) fail("an extended header is over the limit of 1 MiB");
    const std::string_view data = file_.view(at_, size);
    if (std::ssize(data) < size) fail("an extended header is cut short");
    if (type == 'L') next_.name = up_to_nul(data);
    if (type == 'K') next_.target = up_to_nul(data);
    if (type == 'x' || type == 'X') take_records(data);
    skip(size);
  }

  // Each is "LENGTH key=value\n", where the length counts all of that.
  void take_records(std::string_view data) {
    while (!data.empty() && data[0] != '\0') {
      const std::size_t space = data.find(' ');
      const std::size_t equals = data.find('=');
      const auto length = static_cast<std::size_t>(whole_number(data.substr(0, space), 10).value_or(0));
      if (length > data.size() || equals >= length || space >= equals || data[length - 1] != '\n')
        fail("an extended header is malformed");
      const std::string_view key = data.substr(space + 1, equals - space - 1);
      const std::string_view value = data.substr(equals + 1, length - equals - 2);
      if (key == "path") next_.name = value;
      if (key == "linkpath") next_.target = value;
      if (key == "GNU.sparse.name") next_.sparse_name = value;
      if (key == "size") next_.size = whole_number(value, 10);
      if (key == "size" && !next_.size) fail("a size is malformed");
      next_.sparse = next_.sparse || key.starts_with("GNU.sparse.") || key == "SUN.holesdata";
      data.remove_prefix(length);
    }
  }

  void skip(std::int64_t size) { at_ += (size + tar_block - 1) / tar_block * tar_block; }

  void follow_links() {
    std::vector<std::pair<std::size_t, ArchiveMember>> found;
    std::unordered_map<std::string_view, int> uses;  // A name that occurs twice is no telling target.
    for (const auto& [link, target] : links_) uses[target] = 0;
    for (std::size_t at = 0; !uses.empty() && at < index_.members().size(); ++at) {
      if (const auto used = uses.find(index_.name_of(index_.members()[at])); used != uses.end())
        ++used->second;
    }
    for (const auto& [link, first] : links_) {
      const std::string* name = &first;
      for (int step = 0; step < max_link_steps && !name->empty() && uses[*name] == 1; ++step) {
        const ArchiveMember* target = index_.find(*name);
        const auto further = links_.find(target - index_.members().data());
        if (further == links_.end()) {
          found.emplace_back(link, *target);
          break;
        }
        name = &further->second;
      }
    }
    for (const auto& [link, target] : found) index_.make_link(link, target);
  }

  Window& file_;
  ArchiveIndex& index_;
  std::int64_t at_ = 0;
  std::string header_;
  Extension next_;
  std::unordered_map<std::size_t, std::string> links_;  // By the member's number, its target.
};

}  // namespace

bool is_tar_header(std::string_view block) {
  if (std::ssize(block) != tar_block) return false;
  int sum = 8 * ' ';  // In place of the checksum itself.
  int high = 0;       // Some writers add signed bytes.
  for (const char byte : block) {
    sum += static_cast<unsigned char>(byte);
    high += static_cast<unsigned char>(byte) >> 7;
  }
  const std::string_view field = block.substr(148, 8);
  for (const char byte : field) sum -= static_cast<unsigned char>(byte);
  const std::optional<std::int64_t> stated = tar_number(field);
  return !is_zeros(field) && (stated == sum || stated == sum - 256 * high);
}

void scan_tar(Window& file, ArchiveIndex& index) { TarScan(file, index).run(); }

}  // namespace fastshard
