#include "fastshard/store/box_copy.hpp"

#include <bit>
#include <cstring>

namespace fastshard {
namespace {

static_assert(std::endian::native == std::endian::little);

// Elements that lie `stride` bytes apart, or at those multiples of it that `entries` gives.
struct Strided {
  std::int64_t offset;
  std::int64_t stride;
  const std::int64_t* entries = nullptr;
};

template <class Word, int words, bool swaps>
void copy_elements(const std::byte* from, const Strided& where, std::int64_t count, std::byte* to) {
  const auto copy = [&](std::int64_t offset) {
    for (int i = 0; i < words; ++i, to += sizeof(Word)) {
      Word word = 0;
      std::memcpy(&word, from + offset + i * sizeof word, sizeof word);
      if constexpr (swaps) word = static_cast<Word>(__builtin_bswap64(word) >> (64 - 8 * sizeof word));
      std::memcpy(to, &word, sizeof word);
    }
  };
  const auto [offset, stride, entries] = where;
  if (entries != nullptr) {
    for (const std::int64_t entry : std::span(entries, count)) copy(offset + entry * stride);
    return;
  }
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < count; ++i) copy(offset + i * stride);
}

// For 1, 2, 4, 8 and 16 bytes, and then for complex64.
template <bool swaps>
constexpr decltype(&copy_elements<std::uint8_t, 1, swaps>) element_copies[] = {
    copy_elements<std::uint8_t, 1, false>,  copy_elements<std::uint16_t, 1, swaps>,
    copy_elements<std::uint32_t, 1, swaps>, copy_elements<std::uint64_t, 1, swaps>,
    copy_elements<std::uint64_t, 2, swaps>, copy_elements<std::uint32_t, 2, swaps>};

// The first and the end of the most entries that follow each other.
std::pair<std::int64_t, std::int64_t> longest_straight(const std::int64_t* entries, std::int64_t count) {
  std::pair<std::int64_t, std::int64_t> best;
  for (std::int64_t first = 0, end = 1; first < count; first = end++) {
    while (end < count && entries[first] >= 0 && entries[end] == entries[end - 1] + 1) ++end;
    if (end - first > best.second - best.first) best = {first, end};
  }
  return best;
}

}  // namespace

void repeat_element(const std::byte* value, std::int64_t size, std::int64_t count, std::byte* to) {
  if (count == 0) return;
  if (std::all_of(value + 1, value + size, [&](std::byte each) { return each == value[0]; })) {
    std::memset(to, static_cast<int>(value[0]), count * size);
    return;
  }
  std::memcpy(to, value, size);
  for (std::int64_t done = 1; done < count; done *= 2)
    std::memcpy(to + done * size, to, std::min(done, count - done) * size);
}

void fill_dense_strides(const Box& box, std::int64_t* strides) {
  std::int64_t stride = size_of(box.region->array->dtype);
  for (auto axis = static_cast<int>(box.region->axes.size()); axis-- > 0; stride *= box.count(axis))
    strides[axis] = stride;
}

BoxCopy::BoxCopy(const Box& box, const BoxView& view, const Tables& tables, int left_out)
    : type_(box.region->array->dtype), size_(size_of(type_)), big_endian_(view.big_endian) {
  for (auto axis = static_cast<int>(box.region->axes.size()); axis-- > 0;) {
    const Region::Axis& own = box.region->axes[axis];
    const bool pads = own.moving >= 0 && !tables[own.moving].empty();
    const bool skips = !own.indices.empty() && (view.packed >> axis & 1) == 0;
    const std::int64_t count = pads ? std::ssize(tables[own.moving]) : box.count(axis);
    if (axis == left_out || (count == 1 && !pads)) continue;
    Side side{count, view.strides[axis], nullptr, elements_, 0, skips ? 0 : count, pads};
    if (skips) side.entries = own.indices.data();
    if (pads) {
      side.entries = tables[own.moving].data();
      std::tie(side.straight_first, side.straight_end) = longest_straight(side.entries, count);
    }
    if (depth_ > 0 || side.entries != nullptr || side.stride != elements_ * size_) sides_.at(depth_++) = side;
    elements_ *= count;
  }
  if (depth_ == 0) sides_[depth_++] = {1, 0, nullptr, elements_, 0, 1, false};
}

// Calls visit(first, count, where) for the elements from 0 to `end`, with null for blanks. This level's first
// element is at `offset`, and has the number `at`.
template <class Visit>
void BoxCopy::walk(int level, std::int64_t offset, std::int64_t at, std::int64_t end,
                   const Visit& visit) const {
  const auto [count, stride, entries, inner, straight_first, straight_end, pads] = sides_[level];
  const bool has_plain_rows = level == 1 && sides_[0].entries == nullptr && sides_[0].inner == 1;
  const std::int64_t stop = at + count * inner <= end ? count : (end - at - 1) / inner + 1;
  for (std::int64_t i = at >= 0 ? 0 : -at / inner, next = 0; i < stop; i = next) {
    const std::int64_t entry = entries != nullptr ? entries[i] : i;
    const std::int64_t first = std::max<std::int64_t>(at + i * inner, 0);
    Strided where{offset + entry * stride + (first - at - i * inner) * size_, inner == 1 ? stride : size_};
    next = i + 1;
    if (entry < 0) {
      while (next < stop && entries[next] < 0) ++next;
    } else if (has_plain_rows) {
      where = {offset + entry * stride + (first - at - i * inner) * sides_[0].stride, sides_[0].stride};
    } else if (level > 0) {
      walk(level - 1, offset + entry * stride, at + i * inner, end, visit);
      continue;
    } else if (i >= straight_first && i < straight_end && (inner == 1 || stride == inner * size_)) {
      next = std::min(stop, straight_end);
    } else if (inner == 1 && !pads) {
      where = {offset, stride, entries + i};
      next = stop;
    }
    visit(first, std::min(at + next * inner, end) - first, entry < 0 ? nullptr : &where);
  }
}

void BoxCopy::run(const std::byte* from, Interval elements, std::byte* target, const std::byte* blank) const {
  const int kind = type_ == DType::complex64 ? 5 : std::countr_zero(static_cast<std::uint64_t>(size_));
  const auto copy = (big_endian_ ? element_copies<true> : element_copies<false>)[kind];
  walk(depth_ - 1, 0, -elements.start, elements.extent,
       [&](std::int64_t first, std::int64_t count, const Strided* where) {
         std::byte* const to = target + first * size_;
         if (where == nullptr) {
           repeat_element(blank, size_, count, to);
         } else if (where->stride == size_ && where->entries == nullptr && !big_endian_) {
           std::memcpy(to, from + where->offset, count * size_);
         } else {
           copy(from, *where, count, to);
         }
       });
}

void BoxCopy::fill(Interval elements, std::byte* target, std::span<const std::byte> blank) const {
  walk(depth_ - 1, 0, -elements.start, elements.extent,
       [&](std::int64_t first, std::int64_t count, const Strided* where) {
         if (where == nullptr)
           repeat_element(blank.data(), std::ssize(blank), count, target + first * blank.size());
       });
}

}  // namespace fastshard
