#include "fastshard/prepare/footprint.hpp"

#include <limits>
#include <set>

namespace fastshard {
namespace {

Shape shown_by(const Axis& axis) {
  Shape shown;
  const Ratio to_grid = axis.on_grid.ratio.inverse();
  const bool is_scaled = axis.resized_from || (axis.cut >= 0 && !to_grid.is_one());
  for (std::int64_t i = 0; is_scaled && i < axis.extent; ++i)
    shown.push_back(to_grid.of(2 * axis.extent * axis.start + (2 * i + 1) * axis.stored_extent()) /
                    (2 * axis.extent));
  std::set<std::int64_t> seen;
  for (const std::int64_t index : axis.indices) shown.push_back(seen.insert(index).second ? index : -1);
  return shown;
}

}  // namespace

std::vector<Interval> intervals_of(Shape indices) {
  std::ranges::sort(indices);
  std::vector<Interval> intervals;
  for (const std::int64_t index : indices) {
    if (intervals.empty() || index > intervals.back().end()) intervals.push_back({index, 0});
    intervals.back().extent = index + 1 - intervals.back().start;
  }
  return intervals;
}

Footprint::Footprint(const FieldLayout& field) : steps_{{0, 1}} {
  for (const Axis& axis : field.axes) {
    for (Line& outer : lines_) outer.stride *= axis.extent;
    const int moving = axis.stored == 0 && !axis.varying ? 0 : (axis.cut >= 0 ? 1 + axis.cut : -1);
    Line& line = lines_.emplace_back(Line{moving, axis.start, axis.extent});
    const Ratio to_grid = axis.on_grid.ratio.inverse();
    if (moving > 0) spans_[moving] = {to_grid.of(axis.start), to_grid.of(axis.stored_extent())};
    if (moving == 0)
      steps_ =
          axis.indices.empty() ? std::vector{Interval{axis.start, axis.extent}} : intervals_of(axis.indices);
    if (axis.name == 'C') channels_ = lines_.size() - 1;
    if (moving < 0 && axis.name == 'C') continue;  // A channel that is picked twice has figures twice.
    line.shown = shown_by(axis);
    const bool repeats = std::ranges::count(line.shown, -1) > 0;
    repeats_ = repeats_ || repeats;
    const auto apart = [](std::int64_t first, std::int64_t second) { return second != first + 1; };
    if (!axis.indices.empty() && std::ranges::adjacent_find(line.shown, apart) == line.shown.end())
      line.start = std::exchange(line.shown, {})[0];
    if (moving < 0 && !repeats) line.shown.clear();
  }
}

bool Footprint::Line::shows(std::int64_t entry, const Block& block) const {
  const std::int64_t index = shown.empty() ? start + entry : shown[entry];
  return axis < 0 ? index >= 0 : index >= block[axis].start && index < block[axis].end();
}

std::int64_t Footprint::Line::count_in(const Block& block) const {
  if (shown.empty()) return axis < 0 ? extent : block[axis].extent;
  std::int64_t count = 0;
  for (std::int64_t entry = 0; entry < extent; ++entry) count += shows(entry, block) ? 1 : 0;
  return count;
}

template <class T>
T* Footprint::gather_lines(std::span<const Line> lines, const Block& block, const T* from, T* to) const {
  const Line& line = lines[0];
  const auto take = [&](std::int64_t first, std::int64_t end) {
    if (lines.size() == 1) to = std::copy(from + first * line.stride, from + end * line.stride, to);
    for (std::int64_t entry = first; lines.size() > 1 && entry < end; ++entry)
      to = gather_lines(lines.subspan(1), block, from + entry * line.stride, to);
  };
  if (channels_ && &line == &lines_[*channels_]) {
    take(0, line.extent);
  } else if (line.shown.empty()) {
    const std::int64_t first = line.axis < 0 ? 0 : block[line.axis].start - line.start;
    take(first, first + line.count_in(block));
  } else {
    std::int64_t first = 0;
    for (std::int64_t entry = 0; entry <= line.extent; ++entry) {
      if (entry == line.extent || !line.shows(entry, block)) take(std::exchange(first, entry + 1), entry);
    }
  }
  return to;
}

template <class T>
Footprint::Gathered Footprint::gather(const Block& block, const T* from, T* to) const {
  if (lines_.empty()) {
    *to = *from;
    return {1, 1};
  }
  std::span<const Line> lines = lines_;
  while (lines.size() > 1 && lines.back().count_in(block) == lines.back().extent)
    lines = lines.first(lines.size() - 1);
  Gathered gathered{gather_lines(lines, block, from, to) - to, 1};
  if (!channels_) return gathered;
  for (const Line& line : std::span(lines_).subspan(*channels_ + 1)) gathered.inner *= line.count_in(block);
  const Line& channels = lines_[*channels_];
  for (std::int64_t at = 0; channels.axis >= 0 && at < gathered.size; ++at) {
    if (!channels.shows(at / gathered.inner % channels.extent, block))
      to[at] = std::numeric_limits<T>::quiet_NaN();
  }
  return gathered;
}

template Footprint::Gathered Footprint::gather(const Block&, const float*, float*) const;
template Footprint::Gathered Footprint::gather(const Block&, const double*, double*) const;

}  // namespace fastshard
