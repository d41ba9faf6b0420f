// A matrix in CSR form. Its rows are made dense as they are read, out of the chunks of two long arrays.
#pragma once

#include "fastshard/chunks/chunk_walk.hpp"

namespace fastshard::chunks {

// Row r has the entries from starts[r] up to starts[r + 1]. The matrix's file is that of `values`. Its parts
// are those of `values`, the file of `columns` if that is another, and the parts of `columns`.
struct Sparse {
  std::shared_ptr<const std::vector<std::int64_t>> starts;
  Description values;
  Description columns;
};

// An array that holds chunks, and which of a segment's parts its files are.
struct Member {
  const ChunkedArray* array = nullptr;
  std::int64_t own_part = -1;
  std::int64_t first_part = 0;

  std::int64_t part_of(std::int64_t part) const { return part < 0 ? own_part : first_part + part; }
};

// A Sparse that has been checked, but for its columns, which are checked as they are read. Immutable.
class SparseRows {
 public:
  // Writes a run of a member's elements, in this machine's byte order.
  using ReadEntries = std::function<void(const Member& member, const Selection& entries, std::byte* out)>;

  // Throws FormatError. `sizes` are as for a ChunkedArray.
  SparseRows(const Description& matrix, const Sparse& sparse, std::span<const std::int64_t> sizes);

  std::array<Member, 2> members() const;  // The values, and the columns.
  std::int64_t total_entries() const { return starts_->back(); }
  Selection entries_of(std::int64_t first_row, std::int64_t rows) const;
  // Entries of one place add up, as in SciPy. Throws FormatError for a column outside the matrix.
  void make_dense(std::span<const Selection> box, Portion portion, const ReadEntries& read,
                  std::byte* out) const;

 private:
  void fill_line(std::int64_t row, std::int64_t first, std::int64_t count, const ReadEntries& read,
                 std::byte* line) const;

  std::shared_ptr<const std::vector<std::int64_t>> starts_;
  std::int64_t width_;
  bool shares_file_;
  ChunkedArray values_;
  ChunkedArray columns_;
};

}  // namespace fastshard::chunks
