#include "fastshard/chunks/sparse_rows.hpp"

#include <algorithm>
#include <complex>
#include <cstring>

#include "fastshard/codec/scratch.hpp"

namespace fastshard::chunks {
namespace {

constexpr std::int64_t entries_at_once = 4096;  // They stay in the cache, and bound what a thread holds.
constexpr std::int64_t max_width = std::int64_t{1} << 31;

// One that does not fit, as a negative one, becomes one that no matrix has.
template <class Column>
void narrow_columns(const std::byte* from, std::span<std::uint32_t> to) {
  const auto* columns = reinterpret_cast<const Column*>(from);
  for (std::size_t i = 0; i < to.size(); ++i) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse)
    to[i] = static_cast<std::uint32_t>(std::min<std::uint64_t>(columns[i], max_width));
  }
}

// Of any integer type but those of 32 bits, which need no change.
void narrow_columns(DType type, const std::byte* from, std::span<std::uint32_t> to) {
  if (type == DType::int8) narrow_columns<std::int8_t>(from, to);
  if (type == DType::uint8) narrow_columns<std::uint8_t>(from, to);
  if (type == DType::int16) narrow_columns<std::int16_t>(from, to);
  if (type == DType::uint16) narrow_columns<std::uint16_t>(from, to);
  if (size_of(type) == 8) narrow_columns<std::uint64_t>(from, to);
}

// The part of a dense row that is wanted.
struct Line {
  std::byte* data;
  std::uint32_t first;
  std::uint32_t count;
};

// Returns the largest of the columns.
template <class Value, class Add = std::plus<>>
std::uint32_t add_entries(std::span<const std::uint32_t> columns, const std::byte* from, Line line) {
  const auto* values = reinterpret_cast<const Value*>(from);
  auto* to = reinterpret_cast<Value*>(line.data);
  std::uint32_t largest = 0;
  for (std::size_t i = 0; i < columns.size(); ++i) {
    const std::uint32_t at = columns[i] - line.first;
    largest = std::max(largest, columns[i]);
    if (at < line.count) to[at] = static_cast<Value>(Add()(to[at], values[i]));
  }
  return largest;
}

using Adder = std::uint32_t (*)(std::span<const std::uint32_t>, const std::byte*, Line);

// Null for floats of 16 bits, which SciPy lacks too. Integers wrap, and so add alike with or without a sign.
Adder adder_of(DType type) {
  if (type == DType::float16 || type == DType::bfloat16) return nullptr;
  if (type == DType::float32) return add_entries<float>;
  if (type == DType::float64) return add_entries<double>;
  if (type == DType::complex64) return add_entries<std::complex<float>>;
  if (type == DType::complex128) return add_entries<std::complex<double>>;
  if (type == DType::boolean) return add_entries<std::uint8_t, std::logical_or<>>;
  if (size_of(type) == 1) return add_entries<std::uint8_t>;
  if (size_of(type) == 2) return add_entries<std::uint16_t>;
  if (size_of(type) == 4) return add_entries<std::uint32_t>;
  return add_entries<std::uint64_t>;
}

template <std::size_t Size>
void pick_items(const std::byte* line, const Selection& wanted, std::byte* out) {
  constexpr auto size = static_cast<std::int64_t>(Size);
  const std::int64_t step = (wanted.reversed ? -size : size) * wanted.step;
  if (wanted.reversed) out -= (wanted.count - 1) * step;
  for (std::int64_t i = 0; i < wanted.count; ++i)
    std::memcpy(out + i * step, line + (wanted.index(i) - wanted.start) * size, Size);
}

void pick_columns(const std::byte* line, const Selection& wanted, std::int64_t item_size, std::byte* out) {
  if (item_size == 1) pick_items<1>(line, wanted, out);
  if (item_size == 2) pick_items<2>(line, wanted, out);
  if (item_size == 4) pick_items<4>(line, wanted, out);
  if (item_size == 8) pick_items<8>(line, wanted, out);
  if (item_size == 16) pick_items<16>(line, wanted, out);
}

[[noreturn]] void damaged_matrix(const Description& matrix) {
  throw FormatError(concat(matrix.path, " (array '", matrix.info.name,
                           "'): its shape, indptr, indices and data do not fit together. Write it again."));
}

// The sizes of a member's own file and then of its parts.
std::vector<std::int64_t> sizes_of_member(const Description& matrix, const Description& member,
                                          std::span<const std::int64_t> sizes, std::size_t own,
                                          std::size_t first) {
  if (first + member.parts.size() > sizes.size()) damaged_matrix(matrix);
  const std::span<const std::int64_t> parts = sizes.subspan(first, member.parts.size());
  std::vector<std::int64_t> found{sizes[own]};
  found.insert(found.end(), parts.begin(), parts.end());
  return found;
}

}  // namespace

SparseRows::SparseRows(const Description& matrix, const Sparse& sparse, std::span<const std::int64_t> sizes)
    : starts_(sparse.starts),
      width_(matrix.info.shape.back()),
      shares_file_(sparse.columns.path == matrix.path),
      values_(sparse.values, sizes_of_member(matrix, sparse.values, sizes, 0, 1)),
      columns_(sparse.columns, sizes_of_member(matrix, sparse.columns, sizes,
                                               shares_file_ ? 0 : sparse.values.parts.size() + 1,
                                               sparse.values.parts.size() + (shares_file_ ? 1 : 2))) {
  const Shape& shape = matrix.info.shape;
  const Shape& entries = values_.info().shape;
  const bool fits = shape.size() == 2 && width_ <= max_width && std::ssize(*starts_) == shape[0] + 1 &&
                    entries.size() == 1 && entries == columns_.info().shape && starts_->front() == 0 &&
                    starts_->back() <= entries[0] && std::ranges::is_sorted(*starts_) &&
                    values_.info().item_size == matrix.info.item_size &&
                    adder_of(values_.dtype()) != nullptr && is_integral(columns_.dtype()) &&
                    columns_.dtype() != DType::boolean;
  if (!fits) damaged_matrix(matrix);
}

std::array<Member, 2> SparseRows::members() const {
  const std::int64_t before = std::ssize(values_.description().parts);
  return {Member{&values_},
          shares_file_ ? Member{&columns_, -1, before} : Member{&columns_, before, before + 1}};
}

Selection SparseRows::entries_of(std::int64_t first_row, std::int64_t rows) const {
  const std::int64_t start = starts_->at(first_row);
  return {start, starts_->at(first_row + rows) - start, nullptr, 1};
}

void SparseRows::fill_line(std::int64_t row, std::int64_t first, std::int64_t count, const ReadEntries& read,
                           std::byte* line) const {
  thread_local codec::Scratch stored;
  thread_local std::vector<std::uint32_t> narrowed;
  narrowed.resize(entries_at_once);
  std::byte* const entries = stored.get(entries_at_once * sizeof(Item)).data();
  const auto [values, columns] = members();
  const bool is_narrow = columns_.info().item_size == sizeof(std::uint32_t);
  const Line wanted{line, static_cast<std::uint32_t>(first), static_cast<std::uint32_t>(count)};
  std::memset(line, 0, count * values_.info().item_size);
  const Selection all = entries_of(row, 1);
  for (std::int64_t done = 0; done < all.count; done += entries_at_once) {
    const Selection some{all.start + done, std::min(all.count - done, entries_at_once), nullptr, 1};
    const std::span<std::uint32_t> places = std::span(narrowed).first(some.count);
    read(columns, some, is_narrow ? std::as_writable_bytes(places).data() : entries);
    if (!is_narrow) narrow_columns(columns_.dtype(), entries, places);
    read(values, some, entries);
    if (adder_of(values_.dtype())(places, entries, wanted) >= width_) {
      throw FormatError(concat(columns_.place(), ": row ", row, " has an index outside its ", width_,
                               " columns. Copy the file again, or write it again."));
    }
  }
}

void SparseRows::make_dense(std::span<const Selection> box, Portion portion, const ReadEntries& read,
                            std::byte* out) const {
  thread_local codec::Scratch scratch;
  const Selection& rows = box[0];
  const Selection& wanted = box[1];
  const std::int64_t item_size = values_.info().item_size;
  const std::int64_t spanned = wanted.index(wanted.count - 1) + 1 - wanted.start;
  const bool in_place = spanned == wanted.count && wanted.step == 1 && !wanted.reversed;
  for (std::int64_t i = portion.first(rows.count); i < portion.end(rows.count); ++i) {
    std::byte* const target = out + (rows.reversed ? rows.count - 1 - i : i) * rows.step * item_size;
    std::byte* const line = in_place ? target : scratch.get(spanned * item_size).data();
    fill_line(rows.index(i), wanted.start, spanned, read, line);
    if (!in_place) pick_columns(line, wanted, item_size, target);
  }
  scratch.trim();
}

}  // namespace fastshard::chunks
