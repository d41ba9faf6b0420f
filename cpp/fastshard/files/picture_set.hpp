// The pictures of one array, as they are stored. Opening finds their sizes and opens none of them.
//
// A picture in a file of its own must keep its size, and from its first read its content.
#pragma once

#include "fastshard/files/picture_list.hpp"
#include "fastshard/files/scan.hpp"
#include "fastshard/picture/picture.hpp"

namespace fastshard {

class ShardReader;
struct Array;

// 0 if it is damaged. The cache of descriptions keeps these numbers.
std::uint64_t packed_header(codec::Bytes file);

// Thread-safe, and usable after a fork. Errors name the picture.
class PictureSet : public std::enable_shared_from_this<PictureSet> {
 public:
  static constexpr std::int64_t max_bytes = (std::int64_t{1} << 31) - 1;  // Of one picture.

  struct Read {
    std::int64_t row;
    std::byte* target;  // For all its bytes.
  };

  // Adds the holders to `files`. With `holds_each`, or in an object store, each file is its picture's holder.
  PictureSet(std::shared_ptr<const PictureList> list, const std::shared_ptr<std::vector<FileInfo>>& files,
             bool holds_each, const Objects& objects, const Poll& poll);
  // Of a list with `headers`. A store then reads their bytes from `column`, and not through `read`.
  PictureSet(std::shared_ptr<const PictureList> list, const std::shared_ptr<std::vector<FileInfo>>& files,
             std::shared_ptr<const Array> column);

  const Array* column() const { return column_.get(); }
  std::int64_t start_in_column(std::int64_t row) const { return list_->members[row].offset; }
  std::int64_t rows_before(std::int64_t byte) const;  // That start before that one of the column.
  std::int64_t count() const { return std::ssize(sizes_); }
  std::int64_t size(std::int64_t row) const { return sizes_[row]; }
  std::int64_t bytes() const { return bytes_; }
  std::string name(std::int64_t row) const;
  // The first rows of the runs that share a folder or, without names, a holder.
  std::vector<std::int64_t> folder_starts() const;
  std::uint64_t fingerprint() const;  // Of the sizes, in order.
  // Changes with any of the files. Absent while one is too fresh for that to be sure.
  std::optional<std::uint64_t> identity() const;
  std::vector<std::int64_t> holders() const;  // Their numbers among `files`.
  // The holder's number, or -1, and the offset in it.
  std::pair<std::int64_t, std::int64_t> place(std::int64_t row) const;

  std::optional<picture::Header> known_header(std::int64_t row) const;
  picture::Header header(std::int64_t row) const;
  // The same from all its bytes.
  picture::Header header(std::int64_t row, codec::Bytes file) const;
  // A damaged one is passed over, and fails when it is needed.
  void read_headers(std::vector<std::int64_t> rows, const Poll& poll) const;

  // Of one holder, in the order of their places. Returns whether a staged copy served them.
  bool read(ShardReader& reader, std::span<const Read> reads) const;
  void require_unchanged(ShardReader& reader, std::int64_t row) const;
  // As it was when it was last read. Absent if it never was, or has a holder.
  std::optional<FileInfo> own_file(std::int64_t row) const;

  // Puts the name before a decoder's message.
  template <class Action>
  auto naming(std::int64_t row, const Action& action) const {
    try {
      return action();
    } catch (const FormatError& error) {
      throw FormatError(
          concat(name(row), ": ", error.what(), ". `fastshard verify` finds all such pictures."));
    }
  }

 private:
  void find_sizes(const Poll& poll);
  void add_holders(std::vector<FileInfo>& files, const Objects& objects, const Poll& poll);
  std::optional<Deflated> deflated(std::int64_t row) const;
  void read_own_file(const Read& read) const;
  picture::Header parse_header(std::int64_t row, const ReadBytes& read) const;
  [[noreturn]] void throw_changed(std::int64_t row) const;

  std::shared_ptr<const PictureList> list_;
  std::shared_ptr<const std::vector<FileInfo>> files_;
  std::shared_ptr<const Array> column_;
  std::int64_t first_holder_ = 0;
  std::int64_t holders_ = 0;
  std::int64_t bytes_ = 0;
  std::vector<std::uint32_t> sizes_;
  mutable std::vector<std::atomic<std::uint64_t>> headers_;  // Packed; 0 until it is read.
  // Of the pictures' own files when they were last read. A hash is 0 before that.
  mutable std::vector<std::atomic<std::uint32_t>> hashes_;
  mutable std::vector<std::atomic<std::int64_t>> modified_ns_;
};

}  // namespace fastshard
