#pragma once

#include "fastshard/cuda/draft.hpp"

namespace fastshard::cuda {

// A Move in a parcel. Several entries may share it.
struct WrittenMove {
  void add(Draft& draft, Stage stage, const Spot& from, const Spot& to) const {
    if (items == 0) return;
    const Address source = reach.extent > 0 ? (from + start).checked(reach.start, reach.end()) : 0;
    draft.add(stage, {task, source, to.checked(0, written_bytes), items, 0});
  }

  Address task = 0;
  std::uint32_t items = 0;
  std::int64_t start = 0;  // From a source to the first element that is shown,
  Interval reach;          // and from there.
  std::int64_t written_bytes = 0;
};

// Builds a Move, from the outermost axis in. It is reused, since one may take only nanoseconds.
class MoveBuilder {
 public:
  struct Side {
    std::int64_t extent;
    std::int64_t to = dense;  // The target's stride.
    bool is_channel = false;
  };
  static constexpr std::int64_t dense = -1;  // In C order, with the sides after it.

  MoveBuilder& begin(int from_size, int to_size);
  MoveBuilder& begin(const Ops& ops, Address placed);
  // What stands where nothing is shown. It comes in after so many ops.
  MoveBuilder& blank(Bits bits, int ops_before = 0, bool only_blanks = false);
  // `first` is the offset of the first entry that is shown.
  MoveBuilder& side(Side side, std::int64_t stride, std::int64_t first, Interval shown);
  MoveBuilder& side(Side own, std::int64_t stride) { return side(own, stride, 0, {0, own.extent}); }
  // `offset_of` gives each entry's offset, or `outside`.
  template <class OffsetOf>
  MoveBuilder& listed_side(Side own, const OffsetOf& offset_of) {
    const std::size_t first = tables_.size();
    for (std::int64_t entry = 0; entry < own.extent; ++entry) tables_.push_back(offset_of(entry));
    return take_table(own, first);
  }
  // The side of a box along a stored axis.
  MoveBuilder& side_of(const Box& box, const BoxView& view, int axis, std::int64_t to);
  WrittenMove write(Draft& draft);

 private:
  MoveBuilder& take_table(Side own, std::size_t first);
  void join_walks();

  Move move_{};
  bool by_channel_ = false;
  bool shows_any_ = true;
  std::int64_t start_ = 0;
  std::int64_t lowest_ = 0;
  std::int64_t highest_ = 0;
  std::vector<Walk> walks_;
  std::vector<std::int64_t> tables_;
};

// Copies bytes, in the widest words that they allow.
void add_copy(Draft& draft, Stage stage, Spot from, Spot to, std::int64_t bytes);

}  // namespace fastshard::cuda
