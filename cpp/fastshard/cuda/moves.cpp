#include "fastshard/cuda/moves.hpp"

namespace fastshard::cuda {
namespace {

constexpr std::uint8_t no_walk = 255;

bool is_plain(const Walk& walk) { return walk.table == 0 && walk.first == 0 && walk.end == walk.extent; }

}  // namespace

MoveBuilder& MoveBuilder::begin(int from_size, int to_size) {
  move_ = {0,       0, 0,    static_cast<std::uint8_t>(from_size), static_cast<std::uint8_t>(to_size),
           no_walk, 0, false};
  by_channel_ = false;
  shows_any_ = true;
  start_ = lowest_ = highest_ = 0;
  walks_.clear();
  tables_.clear();
  return *this;
}

MoveBuilder& MoveBuilder::begin(const Ops& ops, Address placed) {
  begin(size_of(ops.from), size_of(ops.to));
  move_.values = placed;
  by_channel_ = ops.by_channel;
  return *this;
}

MoveBuilder& MoveBuilder::blank(Bits bits, int ops_before, bool only_blanks) {
  move_.blank = bits;
  move_.ops_before_blank = ops_before;
  move_.only_blanks = only_blanks;
  return *this;
}

MoveBuilder& MoveBuilder::side(Side side, std::int64_t stride, std::int64_t first, Interval shown) {
  if (shown.extent <= 0) shown = {};
  shows_any_ = shows_any_ && shown.extent > 0;
  start_ += first;
  (stride < 0 ? lowest_ : highest_) += stride * (shown.extent - 1);
  if (side.extent == 1 && shown.extent == 1) return *this;
  if (side.is_channel && by_channel_) move_.channel_walk = walks_.size();
  walks_.push_back({stride, side.to, narrowed(side.extent), narrowed(shown.start), narrowed(shown.end()), 0});
  return *this;
}

MoveBuilder& MoveBuilder::take_table(Side own, std::size_t first) {
  const std::span offsets = std::span(tables_).subspan(first);
  bool even = std::ranges::count(offsets, outside) == 0;
  const std::int64_t step = even && own.extent > 1 ? offsets[1] - offsets[0] : 0;
  std::int64_t low = INT64_MAX;
  std::int64_t high = outside;
  for (std::int64_t entry = 0; entry < own.extent; ++entry) {
    even = even && offsets[entry] == offsets[0] + entry * step;
    if (offsets[entry] != outside) low = std::min(low, offsets[entry]);
    high = std::max(high, offsets[entry]);
  }
  if (even || high == outside) {
    tables_.resize(first);
    return high == outside ? side(own, 0, 0, {}) : side(own, step, step < 0 ? high : low, {0, own.extent});
  }
  side(own, 0);
  walks_.back().table = narrowed(1 + static_cast<std::int64_t>(first));  // Until the walks are counted.
  lowest_ += low;
  highest_ += high;
  return *this;
}

MoveBuilder& MoveBuilder::side_of(const Box& box, const BoxView& view, int axis, std::int64_t to) {
  if (box.region->axes[axis].indices.empty()) return side({box.count(axis), to}, view.strides[axis]);
  return listed_side({box.count(axis), to},
                     [&](std::int64_t entry) { return view.offset(*box.region, axis, entry); });
}

// Fewer walks need fewer divisions, and give longer runs.
void MoveBuilder::join_walks() {
  for (std::size_t inner = walks_.size(); inner-- > 1;) {
    const Walk& outer = walks_[inner - 1];
    Walk& own = walks_[inner];
    if (!is_plain(outer) || !is_plain(own) || move_.channel_walk == inner ||
        move_.channel_walk == inner - 1 || outer.from != own.from * own.extent ||
        outer.to != own.to * own.extent)
      continue;
    own.end = own.extent = narrowed(std::int64_t{outer.extent} * own.extent);
    walks_.erase(walks_.begin() + inner - 1);
    if (move_.channel_walk != no_walk && move_.channel_walk > inner) --move_.channel_walk;
  }
}

WrittenMove MoveBuilder::write(Draft& draft) {
  if (walks_.empty()) walks_.push_back({0, dense, 1, 0, 1, 0});
  WrittenMove written{.start = start_, .reach = {}, .written_bytes = move_.to_size};
  std::int64_t stride = move_.to_size;
  for (std::size_t at = walks_.size(); at-- > 0;) {
    Walk& walk = walks_[at];
    if (walk.extent == 0) return {};
    if (walk.to == dense) walk.to = stride;
    stride = walk.to * walk.extent;
    written.written_bytes += walk.to * (walk.extent - 1);
  }
  join_walks();
  std::int64_t items = (walks_.back().extent + Move::run - 1) / Move::run;
  for (Walk& walk : walks_) {
    if (&walk != &walks_.back()) items *= walk.extent;
    if (walk.table > 0)
      walk.table = narrowed(sizeof(Move) + std::span(walks_).size_bytes() + std::int64_t{walk.table - 1} * 8);
  }
  move_.rank = walks_.size();
  if (shows_any_ && !move_.only_blanks) written.reach = {lowest_, highest_ - lowest_ + move_.from_size};
  written.items = narrowed(items);
  written.task = draft.write(move_, walks_, tables_);
  return written;
}

void add_copy(Draft& draft, Stage stage, Spot from, Spot to, std::int64_t bytes) {
  constexpr std::int64_t most = 1 << 30;
  thread_local MoveBuilder builder;
  const int size = 1 << std::countr_zero(from.at | to.at | bytes | 8);
  for (std::int64_t done = 0; done < bytes; done += most) {
    builder.begin(size, size).side({std::min(most, bytes - done) / size}, size);
    builder.write(draft).add(draft, stage, from + done, to + done);
  }
}

}  // namespace fastshard::cuda
