#pragma once

#include "fastshard/chunks/description.hpp"

namespace fastshard::chunks {

class SparseRows;

// Stored bytes. `part` counts the description's parts, and is -1 for the array's own file.
struct Place {
  std::int64_t part = -1;
  std::int64_t offset = 0;
  std::int64_t size = 0;
  std::uint32_t skipped = 0;
};

// A description that has been checked, so that no size or offset in it leads outside a file or a chunk.
// An array without chunks is given some, which need no table. Immutable.
class ChunkedArray {
 public:
  static constexpr std::size_t max_axes = 32;
  static constexpr std::int64_t max_chunks_in_piece = 1 << 24;

  // Throws FormatError. `sizes` are those of its own file and then of its parts.
  ChunkedArray(Description description, std::vector<std::int64_t> sizes);

  const Description& description() const { return description_; }
  const ArrayInfo& info() const { return description_.info; }
  const Chunking& chunking() const { return chunking_; }
  std::uint64_t id() const { return id_; }                    // Unique in this process.
  DType dtype() const;                                        // Once unpacked.
  std::string place() const;                                  // Its file and name, for messages.
  bool is_scalar() const { return is_scalar_; }               // Its shape is then (1,).
  const SparseRows* sparse() const { return sparse_.get(); }  // Whose members then hold the chunks.
  bool has_own_chunks() const { return steps_.empty(); }
  const Runs* runs() const { return description_.runs.get(); }  // Each is a piece along the first axis.
  const Shape& pieces() const { return pieces_; }               // Along each axis.
  const Shape& chunks() const { return chunks_; }               // Along each axis of a piece.
  std::int64_t chunks_in_piece() const { return chunks_in_piece_; }
  std::int64_t written_chunks() const;  // At most.

  std::optional<Place> locate(std::int64_t piece) const;
  // Chunks are numbered piece by piece. This is up to the end of one's last element within the array.
  std::int64_t needed_bytes(std::int64_t chunk) const;
  [[noreturn]] void fail(std::int64_t chunk, std::string_view what) const;

 private:
  void cut_into_chunks();
  void cut_runs_into_chunks();
  void check_grid();
  void check_table() const;
  Shape origin_of(std::int64_t chunk) const;

  Description description_;  // Less its chunking.
  Chunking chunking_;
  std::vector<std::int64_t> sizes_;
  std::uint64_t id_;
  bool is_scalar_ = description_.info.shape.empty();
  Shape pieces_;
  Shape chunks_;
  std::int64_t chunks_in_piece_ = 1;
  std::int64_t first_offset_ = 0;  // These two place the chunks that it was given.
  Shape steps_;
  std::shared_ptr<const SparseRows> sparse_;
};

// Throws FormatError unless the array is within the limits and, without chunking, within `size` bytes.
void check_extent(const Description& description, std::int64_t size);

}  // namespace fastshard::chunks
