#include "fastshard/files/picture_set.hpp"

#include <bit>
#include <cerrno>
#include <cstring>
#include <numeric>

#include "fastshard/base/parallel.hpp"
#include "fastshard/codec/foreign.hpp"
#include "fastshard/files/remote.hpp"
#include "fastshard/files/shard_reader.hpp"
#include "fastshard/sampling/random.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t threads_for_pictures = 32;
constexpr std::int64_t files_per_item = 64;

struct PackedHeader {
  std::uint64_t height : 24;
  std::uint64_t width : 24;
  std::uint64_t channels : 5;
  std::uint64_t dtype : 5;
  std::uint64_t format : 5;
  std::uint64_t indexed : 1;
};

std::uint64_t packed(const picture::Header& header) {
  const auto bits = [](auto value) { return static_cast<std::uint64_t>(value); };
  return std::bit_cast<std::uint64_t>(PackedHeader{bits(header.height), bits(header.width),
                                                   bits(header.channels), bits(header.dtype),
                                                   bits(header.format), bits(header.indexed)});
}

std::string_view as_text(codec::Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

ReadBytes reading(std::string_view text) {
  return [text](std::int64_t offset, std::int64_t size) {
    return std::string(text.substr(std::min<std::size_t>(offset, text.size()), size));
  };
}

std::uint32_t checked_size(std::int64_t size, const std::string& path) {
  if (size > PictureSet::max_bytes)
    throw FormatError(concat(path, " is over the limit of 2 GiB for a picture. Save it as a tiled TIFF."));
  return static_cast<std::uint32_t>(size);
}

}  // namespace

std::uint64_t packed_header(codec::Bytes file) {
  try {
    return packed(picture::read_header(reading(as_text(file)), std::ssize(file)));
  } catch (const FormatError&) {
    return 0;
  }
}

PictureSet::PictureSet(std::shared_ptr<const PictureList> list,
                       const std::shared_ptr<std::vector<FileInfo>>& files,
                       std::shared_ptr<const Array> column)
    : list_(std::move(list)), files_(files), column_(std::move(column)), headers_(list_->headers.size()) {
  if (list_->members.empty() || list_->members.size() != headers_.size() || column_->row_bytes() != 1)
    refuse("Pictures in a column need bytes, and a header each.");
  for (const PictureList::Member& member : list_->members) {
    if (member.holder >= list_->holders.size() || member.offset != bytes_)
      refuse("Pictures in a column lie end to end.");
    headers_[count()] = list_->headers[count()];
    bytes_ += sizes_.emplace_back(checked_size(member.size, list_->holders[member.holder]));
  }
  if (bytes_ != column_->rows.total() || bytes_ == 0) refuse("Pictures in a column must fill it.");
}

std::int64_t PictureSet::rows_before(std::int64_t byte) const {
  return std::ranges::lower_bound(list_->members, byte, {}, &PictureList::Member::offset) -
         list_->members.begin();
}

PictureSet::PictureSet(std::shared_ptr<const PictureList> list,
                       const std::shared_ptr<std::vector<FileInfo>>& files, bool holds_each,
                       const Objects& objects, const Poll& poll)
    : list_(std::move(list)), files_(files), first_holder_(std::ssize(*files)) {
  if (list_->members.empty() && (!list_->paths || list_->paths->size() == 0))
    refuse("source lists no pictures.");
  if (list_->paths && !list_->members.empty() && list_->paths->size() != std::ssize(list_->members))
    refuse("Pictures need a name each, or none.");
  const auto is_address = [](const std::string& folder) { return folder.find("://") < folder.find('/'); };
  if (!list_->members.empty() || holds_each || std::ranges::any_of(list_->paths->folders(), is_address)) {
    add_holders(*files, objects, poll);
  } else {
    find_sizes(poll);
  }
  headers_ = std::vector<std::atomic<std::uint64_t>>(count());
  hashes_ = std::vector<std::atomic<std::uint32_t>>(holders_ > 0 ? 0 : count());
  modified_ns_ = std::vector<std::atomic<std::int64_t>>(hashes_.size());
  bytes_ = std::accumulate(sizes_.begin(), sizes_.end(), std::int64_t{0});
}

void PictureSet::find_sizes(const Poll& poll) {
  const auto sizes = std::make_shared<std::vector<std::uint32_t>>(list_->paths->size());
  in_parallel((std::ssize(*sizes) - 1) / files_per_item + 1, threads_for_pictures,
              [sizes, paths = list_->paths](std::int64_t item, const std::atomic<bool>&) {
                const std::int64_t end = std::min((item + 1) * files_per_item, paths->size());
                for (std::int64_t row = item * files_per_item; row < end; ++row) {
                  const std::string path = paths->path(row);
                  retry_transient([&] { (*sizes)[row] = checked_size(stamp_of(path).size, path); });
                }
              },
              poll);
  sizes_ = std::move(*sizes);
}

void PictureSet::add_holders(std::vector<FileInfo>& files, const Objects& objects, const Poll& poll) {
  const bool own = list_->members.empty();
  std::vector<std::string> paths = list_->holders;
  for (std::int64_t row = 0; own && row < list_->paths->size(); ++row)
    paths.push_back(list_->paths->path(row));
  holders_ = std::ssize(paths);
  for (ScannedFile& holder :
       scan_files(paths, {}, poll, own ? ScanDepth::stamp : ScanDepth::content, objects)) {
    if (own) sizes_.push_back(checked_size(holder.file.stamp.size, holder.file.path));
    files.push_back(std::move(holder.file));
  }
  sizes_.reserve(list_->members.size());
  for (const PictureList::Member& member : list_->members) {
    if (member.holder >= holders_) refuse("A picture names a holder that is not listed.");
    const FileInfo& holder = files[first_holder_ + member.holder];
    sizes_.push_back(checked_size(member.size, holder.path));
    const std::int64_t stored = member.deflated_size > 0 ? member.deflated_size : member.size;
    if (member.offset < 0 || member.offset > holder.stamp.size - stored)
      throw FormatError(concat(name(count() - 1), " lies outside ", holder.path, ". Copy that file again."));
  }
}

std::string PictureSet::name(std::int64_t row) const {
  if (list_->paths) return list_->paths->path(row);
  const auto& members = list_->members;  // Without names they come holder by holder.
  const auto first = std::ranges::lower_bound(members, members[row].holder, {}, &PictureList::Member::holder);
  return concat("the picture in row ", row - (first - members.begin()), " of ",
                list_->holders[members[row].holder]);
}

std::vector<std::int64_t> PictureSet::folder_starts() const {
  std::vector<std::int64_t> starts;
  for (std::int64_t run = 0; list_->paths && run < list_->paths->runs().size(); ++run) {
    const std::vector<std::string>& folders = list_->paths->folders();
    if (run == 0 || folders[run] != folders[run - 1]) starts.push_back(list_->paths->runs().start(run));
  }
  for (std::int64_t row = 0; !list_->paths && row < std::ssize(list_->members); ++row) {
    if (row == 0 || list_->members[row].holder != list_->members[row - 1].holder) starts.push_back(row);
  }
  return starts;
}

std::uint64_t PictureSet::fingerprint() const {
  std::uint64_t digest = count();
  for (const std::uint32_t size : sizes_) digest = derive_key(digest, size);
  return digest;
}

std::optional<std::uint64_t> PictureSet::identity() const {
  using namespace std::chrono_literals;
  if (column_ && column_->in_memory) return std::nullopt;
  const std::int64_t settled = (std::chrono::system_clock::now() - 2s).time_since_epoch() / 1ns;
  std::uint64_t digest = fingerprint();
  for (std::int64_t row = 0; row < count(); ++row) {
    const auto [holder, offset] = place(row);
    const FileInfo file = holder < 0 ? FileInfo{name(row), stamp_of(name(row))} : (*files_)[holder];
    if (file.stamp.changed_ns > settled) return std::nullopt;
    digest =
        digest_of(concat(file.path, Shape{offset, file.stamp.modified_ns, file.stamp.changed_ns}), digest);
  }
  return digest;
}

std::vector<std::int64_t> PictureSet::holders() const {
  if (column_) return column_->files();
  std::vector<std::int64_t> numbers(holders_);
  std::iota(numbers.begin(), numbers.end(), first_holder_);
  return numbers;
}

std::pair<std::int64_t, std::int64_t> PictureSet::place(std::int64_t row) const {
  if (column_) {
    const std::int64_t start = start_in_column(row);
    return {column_->segments[column_->rows.find(std::min(start, bytes_ - 1))].file, start};
  }
  if (list_->members.empty()) return {holders_ > 0 ? first_holder_ + row : -1, 0};
  return {first_holder_ + list_->members[row].holder, list_->members[row].offset};
}

std::optional<Deflated> PictureSet::deflated(std::int64_t row) const {
  if (list_->members.empty() || list_->members[row].deflated_size == 0) return std::nullopt;
  const PictureList::Member& member = list_->members[row];
  return Deflated{member.offset, member.deflated_size, member.size, member.crc};
}

std::optional<picture::Header> PictureSet::known_header(std::int64_t row) const {
  const std::uint64_t bits = headers_[row].load(std::memory_order_relaxed);
  if (bits == 0) return std::nullopt;
  const auto own = std::bit_cast<PackedHeader>(bits);
  return picture::Header{.format = static_cast<picture::Format>(own.format),
                         .dtype = static_cast<DType>(own.dtype),
                         .channels = static_cast<std::int64_t>(own.channels),
                         .height = static_cast<std::int64_t>(own.height),
                         .width = static_cast<std::int64_t>(own.width),
                         .indexed = own.indexed != 0};
}

picture::Header PictureSet::parse_header(std::int64_t row, const ReadBytes& read) const {
  const picture::Header found = naming(row, [&] { return picture::read_header(read, size(row)); });
  std::uint64_t known = 0;
  if (!headers_[row].compare_exchange_strong(known, packed(found)) && known != packed(found))
    throw_changed(row);
  return found;
}

picture::Header PictureSet::header(std::int64_t row, codec::Bytes file) const {
  return parse_header(row, reading(as_text(file)));
}

picture::Header PictureSet::header(std::int64_t row) const {
  if (const std::optional<picture::Header> known = known_header(row)) return *known;
  if (column_)
    throw FormatError(name(row) + " is damaged, or is no picture. Leave that row out with a Subset.");
  const auto [holder, start] = place(row);
  picture::Header found;
  const auto attempt = [&, holder = holder, start = start] {
    FileInfo info = holder < 0 ? FileInfo{name(row), stamp_of(name(row))} : (*files_)[holder];
    if (holder < 0 && info.stamp.size != size(row)) throw_changed(row);
    const OpenFile file(std::move(info), OpenFile::Access::read, false);
    if (const std::optional<Deflated> member = deflated(row)) {
      const OpenFile inflated(file, *member);
      found = header(row, {inflated.data(), sizes_[row]});
      return;
    }
    // A JPEG's size comes after its other records, which are short or are skipped.
    const std::int64_t least = file.info().remote ? 64 << 10 : picture::header_bytes;
    std::int64_t first = 0;
    std::string held;
    found = parse_header(row, [&](std::int64_t offset, std::int64_t wanted) {
      wanted = std::min(wanted, size(row) - offset);
      if (wanted <= 0) return std::string();
      if (offset < first || offset + wanted > first + std::ssize(held)) {
        first = offset;
        held.resize(std::min(std::max(wanted, least), size(row) - offset));
        file.read(start + offset, std::as_writable_bytes(std::span(held)));
      }
      return held.substr(offset - first, wanted);
    });
  };
  repeat_until_settled([&] { retry_transient(attempt); });
  return found;
}

void PictureSet::read_headers(std::vector<std::int64_t> rows, const Poll& poll) const {
  std::erase_if(rows, [&](std::int64_t row) { return known_header(row).has_value(); });
  const std::int64_t wanted = std::ssize(rows);
  const bool remote = holders_ > 0 && (*files_)[first_holder_].remote;
  codec::wait_for_decoding([&] {
    in_parallel(
        wanted, std::min(remote ? wanted : wanted / 8 + 1, threads_for_pictures),
        [self = shared_from_this(), rows = std::move(rows)](std::int64_t item,
                                                            const std::atomic<bool>& abandoned) {
          const StopWaiting waiting(abandoned);
          try {
            self->header(rows[item]);
          } catch (const FormatError&) {
            return;
          }
        },
        poll);
  });
}

void PictureSet::throw_changed(std::int64_t row) const {
  throw IoError(ENODATA, concat(name(row),
                                " was modified or replaced after the dataset was opened. Open the dataset "
                                "again, and resume from the loader's state if the data is the same."));
}

void PictureSet::read_own_file(const Read& read) const {
  const std::span target(read.target, sizes_[read.row]);
  const Descriptor file = Descriptor::for_data(name(read.row));
  const std::int64_t found = file.read(0, target);
  const Stamp after = file.stamp();
  if (found != std::ssize(target) || after.size != found) throw_changed(read.row);
  const std::uint32_t known = hashes_[read.row];
  if (known != 0 && modified_ns_[read.row] == after.modified_ns) return;
  const std::uint32_t hash = static_cast<std::uint32_t>(std::hash<std::string_view>()(as_text(target))) | 1;
  if (known != 0 && known != hash) throw_changed(read.row);
  modified_ns_[read.row] = after.modified_ns;
  hashes_[read.row] = hash;
}

std::optional<FileInfo> PictureSet::own_file(std::int64_t row) const {
  if (hashes_.empty() || hashes_[row] == 0) return std::nullopt;
  return FileInfo{name(row), {.size = size(row), .modified_ns = modified_ns_[row]}};
}

bool PictureSet::read(ShardReader& reader, std::span<const Read> reads) const {
  std::vector<Extent> extents;
  bool staged = false;
  for (const Read& each : reads) {
    const auto [holder, offset] = place(each.row);
    if (holder < 0) {
      retry_transient([&] { read_own_file(each); });
    } else if (const std::optional<Deflated> member = deflated(each.row)) {
      const std::shared_ptr<const OpenFile> inflated = reader.inflate(holder, *member);
      std::memcpy(each.target, inflated->data(), sizes_[each.row]);
      staged = inflated->staged();
    } else if (size(each.row) > 0) {
      extents.push_back({offset, size(each.row), each.target, size(each.row)});
    }
  }
  return extents.empty() ? staged : reader.read(place(reads[0].row).first, extents);
}

void PictureSet::require_unchanged(ShardReader& reader, std::int64_t row) const {
  if (column_ && column_->in_memory) return;
  if (const std::int64_t holder = place(row).first; holder >= 0) {
    reader.read(holder, {});
    return;
  }
  retry_transient([&] {
    const Stamp now = stamp_of(name(row));
    if (now.size == size(row) && now.modified_ns == modified_ns_[row]) return;
    std::vector<std::byte> bytes(size(row));
    read_own_file({row, bytes.data()});
  });
}

}  // namespace fastshard
