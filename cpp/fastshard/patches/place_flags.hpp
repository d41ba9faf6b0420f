// A bit for each place, at first set. Unlike std::vector<bool>, it is cleared and searched by whole words.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

namespace fastshard {

class PlaceFlags {
 public:
  explicit PlaceFlags(std::int64_t count) : words_((count + 63) / 64, ~std::uint64_t{0}) {}

  bool empty() const { return words_.empty(); }
  bool operator[](std::int64_t place) const { return (words_[place >> 6] >> (place & 63) & 1) != 0; }

  // Clears `first + i` wherever `is_cleared(i)`.
  template <class Predicate>
  void clear_if(std::int64_t first, std::int64_t count, const Predicate& is_cleared) {
    for (std::int64_t i = 0; i < count;) {
      const std::int64_t word = (first + i) >> 6;
      const std::int64_t end = std::min(count, (word + 1) * 64 - first);
      std::uint64_t cleared = 0;
      for (; i < end; ++i) cleared |= std::uint64_t{is_cleared(i)} << ((first + i) & 63);
      words_[word] &= ~cleared;
    }
  }

  // The first place from `place` on that has this value, or `end`.
  std::int64_t find(bool value, std::int64_t place, std::int64_t end) const {
    for (; place < end; place = (place | 63) + 1) {
      const std::uint64_t word = (value ? words_[place >> 6] : ~words_[place >> 6]) >> (place & 63);
      if (word != 0) return std::min<std::int64_t>(end, place + std::countr_zero(word));
    }
    return end;
  }

 private:
  std::vector<std::uint64_t> words_;
};

}  // namespace fastshard
