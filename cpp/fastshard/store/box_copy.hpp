#pragma once

#include "fastshard/store/box.hpp"

namespace fastshard {

// The strides of a box's elements alone, in C order. `strides` has room for each axis.
void fill_dense_strides(const Box& box, std::int64_t* strides);

// Writes `count` copies of an element of `size` bytes.
void repeat_element(const std::byte* value, std::int64_t size, std::int64_t count, std::byte* to);

inline constexpr int max_copied_axes = 72;  // More than NumPy has.

// Copies a box's elements, or any run of them, into that order and this machine's byte order. It owns
// nothing.
class BoxCopy {
 public:
  // For a moving axis that is padded: the box's entry for each of the copy's, or -1 for a blank.
  using Tables = std::array<std::span<const std::int64_t>, max_moving_axes>;

  // The axis `left_out` stays at the entry that `from` will point to.
  BoxCopy(const Box& box, const BoxView& view, const Tables& tables = {}, int left_out = -1);

  std::int64_t elements() const { return elements_; }
  // `target` is the place of the run's first element, and `blank` is one of its type.
  void run(const std::byte* from, Interval elements, std::byte* target,
           const std::byte* blank = nullptr) const;
  // Writes only the blanks, in a type of any size.
  void fill(Interval elements, std::byte* target, std::span<const std::byte> blank) const;

 private:
  struct Side {
    std::int64_t count;
    std::int64_t stride;
    const std::int64_t* entries;  // Null for 0, 1, 2, ...
    std::int64_t inner;           // Elements for each entry.
    std::int64_t straight_first;  // The entries from here to there follow each other.
    std::int64_t straight_end;
    bool pads;
  };

  template <class Visit>
  void walk(int level, std::int64_t offset, std::int64_t at, std::int64_t end, const Visit& visit) const;

  DType type_;
  std::int64_t size_;
  bool big_endian_;
  std::int64_t elements_ = 1;
  int depth_ = 0;
  std::array<Side, max_copied_axes> sides_;  // From the inside out, without those that are dense there.
};

}  // namespace fastshard
