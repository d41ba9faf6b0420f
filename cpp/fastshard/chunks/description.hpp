// Where an array's elements lie and what they mean, in terms that every format is reduced to.
#pragma once

#include <array>
#include <memory>
#include <utility>

#include "fastshard/chunks/runs.hpp"
#include "fastshard/codec/filter.hpp"
#include "fastshard/format/array_info.hpp"

namespace fastshard::chunks {

using codec::Bytes;
using codec::Room;
using Item = std::array<std::byte, 16>;  // One element, in this machine's byte order.

struct Calibration {
  double scale = 1;
  double offset = -0.0;
};

// A value is stored * scale + offset, or NaN where the stored one is among `missing`.
struct Packing {
  DType unpacked = DType::float32;  // Or float64; or, rounded, a signed integer of 16 bits or more.
  double scale = 1;
  double offset = -0.0;  // Adding this changes no bit.
  bool single = false;   // The format's usual reader computes in float32.
  std::vector<Item> missing = {};
  bool round = false;                     // Floats are rounded too.
  std::optional<std::int64_t> mark = {};  // An integer's NaN. Without one, a missing value is an error.
  std::vector<Calibration> bands = {};    // In place of scale and offset: one for each index of an axis.
  int band_axis = 0;
};

// How an array is seen, by a change of strides and indices alone.
struct Turn {
  std::vector<int> order = {};  // The stored axes, as they are to come. Empty for the stored order.
  std::uint64_t reversed = 0;   // A bit for each stored axis that is to run backwards.

  int stored_axis(int axis) const { return order.empty() || axis < 0 ? axis : order[axis]; }
  bool reverses(int stored) const { return (reversed >> stored & 1) != 0; }
};

// The indices that a selection keeps of one stored axis, in the order in which they are to come.
struct Pick {
  std::int64_t start = 0;
  std::int64_t count = 0;
  std::int64_t step = 1;
  std::shared_ptr<const std::vector<std::int64_t>> listed = {};  // In place of start and step.
  bool dropped = false;                                          // It keeps one, and not the axis.

  bool is_run() const { return step == 1 && !listed; }
  std::int64_t at(std::int64_t entry) const { return listed ? (*listed)[entry] : start + entry * step; }
};

// The pieces that were written. All columns have a row for each, or are empty.
struct PieceTable {
  std::vector<std::int64_t> numbers;   // Ascending, in C order of the grid. Empty if none is absent.
  std::vector<std::int64_t> offsets;   // Empty if row i is all of part i.
  std::vector<std::uint32_t> sizes;    // 0 for a piece of zeros.
  std::vector<std::uint32_t> skipped;  // A bit for each filter that was not applied.
  std::vector<std::uint32_t> parts;    // Empty if all offsets are into the array's own file.
};

// An array is cut into a grid of pieces. A piece is one chunk, the unit of decoding, or a grid of
// chunks with an index of them.
struct Chunking {
  enum class Index : std::uint8_t { none, at_end, at_start, blosc_blocks };  // The middle two are Zarr's.

  Shape piece;
  Shape chunk;
  Index index = Index::none;
  bool index_checksum = false;
  PieceTable table = {};
  std::vector<codec::Filter> filters = {};
  std::int64_t bytes = 0;  // Of a decoded chunk.
  bool exact = true;       // Otherwise a chunk may end after its last element within the array.
  Item fill = {};          // For absent chunks.
};

struct Sparse;

struct Description {
  std::string path;  // Or, for an array in memory, what to call it.
  // The file's size and modification time when it was described.
  std::optional<std::pair<std::int64_t, std::int64_t>> version = {};
  ArrayInfo info;  // With `chunking`, its offset and strides are within a decoded chunk.
  std::optional<Chunking> chunking = {};
  std::optional<Packing> packing = {};
  std::vector<std::string> parts = {};           // Further files that hold pieces.
  std::shared_ptr<const std::byte> memory = {};  // The first element, if there is no file.
  int gpu = -1;                                  // Whose memory that is, if not the host's.
  bool one_sample = false;                       // It has no sample axis.
  Turn turn = {};
  std::shared_ptr<const Sparse> sparse = {};  // Its `chunking` then only says which rows lie together.
  // With `chunking` each run is a chunk, and `chunk` has the most rows of any. Else their offsets take the
  // place of the array's.
  std::shared_ptr<const Runs> runs = {};
  // Empty, or one for each axis. They come before `turn`, whose order then lacks those that are dropped.
  std::vector<Pick> picks = {};
  std::uint64_t selection = 0;  // A digest of what was selected, by `picks` or in `info`. 0 for nothing.
  bool left_out = false;        // All of it lies outside the selection.
};

}  // namespace fastshard::chunks
