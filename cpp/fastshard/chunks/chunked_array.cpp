#include "fastshard/chunks/chunked_array.hpp"

#include <algorithm>
#include <atomic>
#include <numeric>

#include "fastshard/chunks/picks.hpp"
#include "fastshard/chunks/sparse_rows.hpp"

namespace fastshard::chunks {
namespace {

constexpr std::int64_t wanted_bytes = 32 << 10;  // Of the chunks that an array without any is given.
constexpr std::int64_t page_bytes = 4096;

std::string place_of(const Description& description, const std::string& path) {
  return description.info.name.empty() ? path : concat(path, " (array '", description.info.name, "')");
}

void require(bool holds, std::string_view what) {
  if (!holds) throw FormatError(concat("its ", what, " is damaged. Copy the file again, or write it again"));
}

// From the first byte of such an array to its last.
std::int64_t extent_of(const Shape& shape, const ArrayInfo& info) {
  std::int64_t extent = info.item_size;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    extent = checked_product(extent + checked_product(shape[axis] - 1, info.strides[axis]), 1);
  }
  return extent;
}

void check_runs(const Description& description, std::int64_t size) {
  const ArrayInfo& info = description.info;
  const auto& [starts, offsets] = *description.runs;
  require(!info.shape.empty() && starts.size() > 1 && starts[0] == 0 && starts.back() == info.shape[0] &&
              std::ranges::adjacent_find(starts, std::greater_equal()) == starts.end() &&
              offsets.size() == (description.chunking ? 0 : starts.size() - 1),
          "list of batches");
  Shape row = info.shape;
  row[0] = 1;
  require(info.strides[0] == extent_of(row, info), "layout");
  for (std::int64_t run = 0; !description.memory && run < description.runs->count(); ++run) {
    const std::int64_t rows = description.runs->rows(run);
    if (description.chunking) {
      const Chunking& chunking = *description.chunking;
      require(!chunking.chunk.empty() && chunking.piece == chunking.chunk && rows <= chunking.chunk[0] &&
                  std::ranges::equal(std::span(chunking.chunk).subspan(1), std::span(info.shape).subspan(1)),
              "chunk shape");
    } else if (offsets[run] < 0 || offsets[run] > size - checked_product(rows, info.strides[0])) {
      throw FormatError(concat("it is truncated: the rows from ", starts[run],
                               " on lie past the end of the file. Copy the file again"));
    }
  }
}

void check_layout(const Description& description, std::int64_t size) {
  const ArrayInfo& info = description.info;
  if (info.shape.size() > ChunkedArray::max_axes) {
    throw FormatError(
        concat("it has ", info.shape.size(), " axes, and the limit is ", ChunkedArray::max_axes));
  }
  const auto negative = [](std::int64_t number) { return number < 0; };
  require(info.dtype && info.item_size == size_of(*info.dtype), "type");
  require(std::ranges::none_of(info.shape, negative) && info.strides.size() == info.shape.size(), "shape");
  if (checked_product(element_count(info.shape), 16) == 0) return;
  check_picks(description);
  if (description.runs) check_runs(description, size);
  if (description.memory) return;
  require(std::ranges::none_of(info.strides, negative) && info.offset >= 0, "layout");
  if (description.chunking || description.runs) return;
  if (const std::int64_t end = checked_product(info.offset, 1) + extent_of(info.shape, info); end > size) {
    throw FormatError(concat("it is truncated: the array ends at byte ", end, ", and the file has ", size,
                             ". Copy the file again"));
  }
}

std::int64_t divide_up(std::int64_t total, std::int64_t each) { return (total + each - 1) / each; }

}  // namespace

void check_extent(const Description& description, std::int64_t size) {
  try {
    check_layout(description, size);
  } catch (const FormatError& error) {
    throw FormatError(concat(place_of(description, description.path), ": ", error.what(), '.'));
  }
}

ChunkedArray::ChunkedArray(Description description, std::vector<std::int64_t> sizes)
    : description_(std::move(description)), sizes_(std::move(sizes)) {
  static std::atomic<std::uint64_t> next_id = 0;
  id_ = ++next_id;
  check_extent(description_, sizes_.at(0));
  try {
    require(sizes_.size() == description_.parts.size() + 1, "shape");
    if (is_scalar_) {
      if (description_.chunking) description_.chunking->piece = description_.chunking->chunk = {1};
      description_.info.shape = {1};
      description_.info.strides = {info().item_size};
    }
    const DType type = info().dtype.value_or(DType::uint8);
    if (description_.packing && (is_complex(type) || type == DType::float16 || type == DType::bfloat16)) {
      throw FormatError(concat(name_of(type), " values are not unpacked. Pass unpack=False"));
    }
    if (const std::optional<Packing>& packing = description_.packing; packing && !packing->bands.empty())
      require(std::ssize(packing->bands) == info().shape.at(packing->band_axis), "scale");
    if (description_.chunking) {
      chunking_ = std::move(*description_.chunking);
      description_.chunking.reset();
    } else if (runs() != nullptr) {
      cut_runs_into_chunks();
    } else {
      cut_into_chunks();
    }
    check_grid();
  } catch (const FormatError& error) {
    throw FormatError(concat(place_of(description_, description_.path), ": ", error.what(), '.'));
  }
  if (const std::shared_ptr<const Sparse> sparse = std::move(description_.sparse)) {
    sparse_ = std::make_shared<const SparseRows>(description_, *sparse, sizes_);
  } else if (has_own_chunks()) {
    check_table();
  }
}

// A chunk is a run of the file: all of the fastest axes, and as much of the next as makes a short read.
void ChunkedArray::cut_into_chunks() {
  ArrayInfo& array = description_.info;
  std::vector<std::size_t> axes(array.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::sort(axes, {}, [&](std::size_t axis) { return array.strides[axis]; });
  Shape chunk(axes.size(), 1);
  for (const std::size_t axis : axes) {
    if (array.shape[axis] <= 1) continue;
    chunk[axis] = std::clamp<std::int64_t>(wanted_bytes / std::max<std::int64_t>(array.strides[axis], 1), 1,
                                           array.shape[axis]);
    if (description_.selection != 0) {  // Whole pages that it leaves out are not read.
      const bool skips = !description_.picks.empty() && !description_.picks[axis].is_run();
      const std::int64_t along = std::exchange(chunk[axis], 1);
      if (array.strides[axis] - (skips ? 0 : extent_of(chunk, array)) < page_bytes) chunk[axis] = along;
    }
    if (description_.memory) chunk[axis] = array.shape[axis];
    if (chunk[axis] < array.shape[axis]) break;
  }
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    steps_.push_back(chunk[axis] < array.shape[axis] ? chunk[axis] * array.strides[axis] : 0);
  }
  first_offset_ = std::exchange(array.offset, 0);
  const std::int64_t bytes = description_.memory ? 0 : extent_of(chunk, array);
  chunking_ = {.piece = chunk, .chunk = chunk, .bytes = bytes, .exact = false};
}

void ChunkedArray::cut_runs_into_chunks() {
  if (description_.memory)
    throw FormatError("it lies in batches, and cannot be converted or turned. Call combine_chunks() first");
  const std::int64_t stride = info().strides[0];
  Shape chunk = info().shape;
  chunk[0] = std::clamp<std::int64_t>(wanted_bytes / stride, 1, chunk[0]);
  chunking_ = {.piece = chunk, .chunk = chunk, .bytes = chunk[0] * stride, .exact = false};
  const Runs& whole = *runs();
  Runs cut;
  for (std::int64_t row = 0; row < whole.starts.back(); row = cut.starts.back()) {
    const std::int64_t rows = std::min(chunk[0], whole.rows_left(row));
    cut.starts.push_back(row + rows);
    chunking_.table.offsets.push_back(whole.offset_of(row, stride));
    chunking_.table.sizes.push_back(static_cast<std::uint32_t>(rows * stride));
  }
  description_.runs = std::make_shared<const Runs>(std::move(cut));
}

void ChunkedArray::check_grid() {
  const Shape& shape = info().shape;
  require(chunking_.piece.size() == shape.size() && chunking_.chunk.size() == shape.size(), "chunk shape");
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    require(chunking_.chunk[axis] >= 1 && chunking_.chunk[axis] <= chunking_.piece[axis], "chunk shape");
    pieces_.push_back(divide_up(shape[axis], checked_product(chunking_.piece[axis], 1)));
    chunks_.push_back(divide_up(chunking_.piece[axis], chunking_.chunk[axis]));
  }
  if (runs() != nullptr) pieces_[0] = runs()->count();
  chunks_in_piece_ = element_count(chunks_);
  checked_product(element_count(pieces_), chunks_in_piece_);
  if (description_.memory) return require(!has_own_chunks(), "layout");
  if (chunking_.bytes > codec::max_chunk_bytes || chunks_in_piece_ > max_chunks_in_piece) {
    throw FormatError(concat("its chunks of ", format_bytes(chunking_.bytes), ", ", chunks_in_piece_,
                             " to a shard, are over the limit of 4 GiB each and ", max_chunks_in_piece,
                             " to a shard. Write it again with other chunks"));
  }
  require(chunks_in_piece_ == 1 || chunking_.index != Chunking::Index::none, "chunk shape");
  require(checked_product(info().offset, 1) + extent_of(chunking_.chunk, info()) <= chunking_.bytes,
          "chunk shape");
  codec::check_filters(chunking_.filters);
}

void ChunkedArray::check_table() const {
  const PieceTable& table = chunking_.table;
  const std::int64_t total = element_count(pieces_);
  const std::size_t rows = table.offsets.empty() ? description_.parts.size() : table.offsets.size();
  const auto fits = [&](const auto& column) { return column.empty() || column.size() == rows; };
  const auto& numbers = table.numbers;
  bool valid = fits(numbers) && fits(table.skipped) && fits(table.parts) &&
               table.sizes.size() == table.offsets.size() &&
               std::ranges::all_of(table.parts, [&](std::size_t part) { return part + 1 < sizes_.size(); });
  if (numbers.empty()) {
    valid = valid && (rows == 0 || std::cmp_equal(rows, total));
  } else {
    valid = valid && numbers.front() >= 0 && numbers.back() < total &&
            std::ranges::adjacent_find(numbers, std::greater_equal()) == numbers.end();
  }
  if (!valid) {
    throw FormatError(concat(place_of(description_, description_.path),
                             ": its table of chunks is damaged. Copy the file again, or write it again."));
  }
  for (std::size_t row = 0; row < table.offsets.size(); ++row) {
    const std::int64_t size = sizes_[table.parts.empty() ? 0 : table.parts[row] + 1];
    if (table.offsets[row] >= 0 && table.offsets[row] <= size - table.sizes[row]) continue;
    fail((numbers.empty() ? static_cast<std::int64_t>(row) : numbers[row]) * chunks_in_piece_,
         concat("it lies past the end of the file, which is truncated at ", size, " bytes"));
  }
}

DType ChunkedArray::dtype() const {
  return description_.packing ? description_.packing->unpacked : info().dtype.value_or(DType::uint8);
}

std::string ChunkedArray::place() const { return place_of(description_, description_.path); }

std::int64_t ChunkedArray::written_chunks() const {
  if (!has_own_chunks()) return element_count(pieces_);
  const auto& offsets = chunking_.table.offsets;
  return (offsets.empty() ? std::ssize(description_.parts) : std::ssize(offsets)) * chunks_in_piece_;
}

std::optional<Place> ChunkedArray::locate(std::int64_t piece) const {
  if (!has_own_chunks()) {
    Place place{-1, first_offset_, needed_bytes(piece), 0};
    for (std::size_t axis = steps_.size(); axis-- > 0; piece /= pieces_[axis]) {
      place.offset += piece % pieces_[axis] * steps_[axis];
    }
    return place;
  }
  const PieceTable& table = chunking_.table;
  std::int64_t row = piece;
  if (!table.numbers.empty()) {
    const auto found = std::ranges::lower_bound(table.numbers, piece);
    if (found == table.numbers.end() || *found != piece) return std::nullopt;
    row = found - table.numbers.begin();
  }
  if (table.offsets.empty()) {
    return description_.parts.empty() ? std::nullopt : std::optional(Place{row, 0, sizes_[row + 1], 0});
  }
  return Place{table.parts.empty() ? -1 : std::int64_t{table.parts[row]}, table.offsets[row],
               table.sizes[row], table.skipped.empty() ? 0 : table.skipped[row]};
}

Shape ChunkedArray::origin_of(std::int64_t chunk) const {
  Shape origin(pieces_.size());
  std::int64_t piece = chunk / chunks_in_piece_;
  for (std::size_t axis = origin.size(); axis-- > 0; piece /= pieces_[axis], chunk /= chunks_[axis]) {
    origin[axis] =
        piece % pieces_[axis] * chunking_.piece[axis] + chunk % chunks_[axis] * chunking_.chunk[axis];
  }
  if (runs() != nullptr) origin[0] = runs()->starts[origin[0] / chunking_.piece[0]];
  return origin;
}

std::int64_t ChunkedArray::needed_bytes(std::int64_t chunk) const {
  if (chunking_.exact) return chunking_.bytes;
  if (runs() != nullptr) return runs()->rows(chunk) * info().strides[0];
  Shape extent = origin_of(chunk);
  for (std::size_t axis = 0; axis < extent.size(); ++axis) {
    extent[axis] = std::clamp<std::int64_t>(info().shape[axis] - extent[axis], 1, chunking_.chunk[axis]);
  }
  return info().offset + extent_of(extent, info());
}

void ChunkedArray::fail(std::int64_t chunk, std::string_view what) const {
  const std::optional<Place> place = locate(chunk / chunks_in_piece_);
  const std::string& path = place && place->part >= 0 ? description_.parts[place->part] : description_.path;
  throw FormatError(concat(place_of(description_, path), ", chunk at ", origin_of(chunk), ": ", what,
                           ". Copy the file again, or write it again."));
}

}  // namespace fastshard::chunks
