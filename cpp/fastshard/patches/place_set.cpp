#include "fastshard/patches/place_set.hpp"

#include <algorithm>
#include <utility>

#include "fastshard/sampling/random.hpp"

namespace fastshard {

std::int64_t PlaceSet::at(std::int64_t rank) const {
  const auto run = std::ranges::upper_bound(runs_, rank, {}, &Run::end_rank);
  const std::int64_t first = run == runs_.begin() ? 0 : run[-1].end_rank;
  const std::int64_t weight = run->end_rank - first;
  if (weight == run->length) return run->start + rank - first;
  return run->start + static_cast<std::int64_t>(__int128_t{rank - first} * run->length / weight);
}

void PlaceSetBuilder::add(const PlaceSet& set) {
  std::int64_t rank = 0;
  for (const PlaceSet::Run& run : set.runs())
    add_piece({run.start, run.length, run.end_rank - std::exchange(rank, run.end_rank)});
}

void PlaceSetBuilder::add_piece(const Piece& piece) {
  append(piece);
  while (std::ssize(pieces_) > max_runs_) {
    least_weight_ *= 2;
    for (const Piece& old : std::exchange(pieces_, {})) append(old);
  }
}

void PlaceSetBuilder::append(const Piece& piece) {
  if (!pieces_.empty()) {
    Piece& last = pieces_.back();
    const std::int64_t weight = last.weight + piece.weight;
    if (last.start + last.length == piece.start && last.length + piece.length == weight) {
      last = {last.start, weight, weight};
      return;
    }
    if (last.weight < least_weight_) {
      const std::uint64_t coin = derive_key(derive_key(key_, piece.start), weight);
      if (static_cast<std::int64_t>(coin % weight) < piece.weight) last = piece;
      last.weight = weight;
      return;
    }
  }
  pieces_.push_back(piece);
}

PlaceSet PlaceSetBuilder::finish() const {
  std::vector<PlaceSet::Run> runs;
  runs.reserve(pieces_.size());
  std::int64_t rank = 0;
  for (const Piece& piece : pieces_) runs.push_back({piece.start, piece.length, rank += piece.weight});
  return PlaceSet(std::move(runs));
}

}  // namespace fastshard
