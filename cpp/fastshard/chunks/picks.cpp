#include "fastshard/chunks/picks.hpp"

#include <algorithm>

namespace fastshard::chunks {
namespace {

std::vector<int> kept_axes(const Description& description) {
  std::vector<int> kept;
  for (int axis = 0; axis < std::ssize(description.picks); ++axis) {
    if (!description.picks[axis].dropped) kept.push_back(axis);
  }
  return kept;
}

bool fits(const Pick& pick, std::int64_t extent) {
  const auto inside = [&](std::int64_t index) { return index >= 0 && index < extent; };
  if (pick.count < 1 || (pick.dropped && pick.count != 1)) return false;
  if (pick.listed) return std::ssize(*pick.listed) == pick.count && std::ranges::all_of(*pick.listed, inside);
  return pick.step != 0 && inside(pick.start) && inside(pick.at(pick.count - 1));
}

}  // namespace

void check_picks(const Description& description) {
  if (description.picks.empty()) return;
  if (description.runs || description.sparse ||
      !std::ranges::equal(description.picks, description.info.shape, fits))
    throw FormatError("the selection does not fit its shape");
}

ArrayInfo picked_info(const Description& description) {
  ArrayInfo info = description.info;
  if (description.picks.empty()) return info;
  info.shape = info.strides = {};
  for (const int axis : kept_axes(description)) {
    info.shape.push_back(description.picks[axis].count);
    info.strides.push_back(description.info.strides[axis]);
  }
  return info;
}

void number_as_stored(Description& description) {
  if (description.picks.empty()) return;
  const std::vector<int> kept = kept_axes(description);
  Turn turn;
  for (int axis = 0; axis < std::ssize(kept); ++axis) {
    turn.order.push_back(kept.at(description.turn.stored_axis(axis)));
    if (description.turn.reverses(axis)) turn.reversed |= std::uint64_t{1} << kept[axis];
  }
  description.turn = std::move(turn);
  if (!description.packing || description.packing->bands.empty()) return;
  Packing& packing = *description.packing;
  packing.band_axis = kept.at(packing.band_axis);
  const Pick& pick = description.picks[packing.band_axis];
  std::vector<Calibration> bands(description.info.shape[packing.band_axis]);
  for (std::int64_t entry = 0; entry < pick.count; ++entry) bands[pick.at(entry)] = packing.bands.at(entry);
  packing.bands = std::move(bands);
}

void follow_picks(std::span<const Pick> picks, std::span<Selection> box) {
  thread_local std::array<std::vector<std::int64_t>, ChunkedArray::max_axes> rooms;
  for (std::size_t axis = 0; axis < picks.size(); ++axis) {
    const Pick& pick = picks[axis];
    Selection& wanted = box[axis];
    if (pick.dropped) {
      wanted = {pick.at(0), 1};
    } else if (pick.is_run()) {
      wanted.start += pick.start;
    } else if (pick.listed && wanted.indices == nullptr) {
      wanted.indices = pick.listed->data() + std::exchange(wanted.start, 0);
    } else {
      std::vector<std::int64_t>& room = rooms[axis];
      room.resize(wanted.count);
      for (std::int64_t entry = 0; entry < wanted.count; ++entry) room[entry] = pick.at(wanted.index(entry));
      wanted.start = 0;
      wanted.indices = room.data();
    }
  }
}

}  // namespace fastshard::chunks
