// As ScenePlaces, a run's weight is its length times its count, and the level is the place in `focus`.

#include "fastshard/patches/cell_scan.hpp"

#include <utility>

namespace fastshard {
namespace {

using Run = Avoided::Run;

class CellBuilder {
 public:
  CellBuilder(int axes, const Band& band, std::int64_t depth) : axes_(axes), band_(band), depth_(depth) {}

  // Positions of one row.
  void add(const Run& run) {
    append(level_ == 0 ? run : coarser(run, 0));
    if (std::ssize(runs_) > 2 * band_.max_runs) shrink();
  }

  ScenePlaces finish() {
    shrink();
    std::vector<PlaceSet::Run> stored;
    stored.reserve(runs_.size());
    std::int64_t rank = 0;
    for (const auto& [start, end, count] : runs_)
      stored.push_back({start, end - start, rank += (end - start) * count});
    return {PlaceSet(std::move(stored)), {PlaceSet({{level_, 1, 1}})}};
  }

 private:
  std::int64_t cells_along(int axis, int level) const { return ((band_.extent[axis] - 1) >> level) + 1; }

  // From a finer level to the present one, at which a cell is avoided whole or not at all.
  Run coarser(const Run& run, int from) const {
    const int shift = level_ - from;
    const std::int64_t x = run.start % cells_along(axes_ - 1, from);
    std::int64_t rest = run.start / cells_along(axes_ - 1, from);
    std::int64_t row = 0;
    std::int64_t stride = cells_along(axes_ - 1, level_);
    for (int axis = axes_ - 2; axis >= 0;
         rest /= cells_along(axis, from), stride *= cells_along(axis--, level_))
      row += (rest % cells_along(axis, from) >> shift) * stride;
    return {row + (x >> shift), row + ((x + run.end - run.start - 1) >> shift) + 1, depth_};
  }

  void append(const Run& run) {
    if (!runs_.empty()) {
      Run& last = runs_.back();
      const bool continues = run.start == last.end && run.start % cells_along(axes_ - 1, level_) != 0;
      if (run.count == last.count && (continues || (run.start >= last.start && run.start < last.end))) {
        last.end = std::max(last.end, run.end);
        return;
      }
    }
    runs_.push_back(run);
  }

  void shrink() {
    for (;;) {
      std::ranges::sort(runs_, {}, &Run::start);
      for (const Run& run : std::exchange(runs_, {})) append(run);
      if (std::ssize(runs_) <= band_.max_runs) return;
      ++level_;
      for (Run& run : runs_) run = coarser(run, level_ - 1);
    }
  }

  int axes_;
  const Band& band_;
  std::int64_t depth_;
  int level_ = 0;
  std::vector<Run> runs_;
};

}  // namespace

ScenePlaces scan_cells(const Limit& limit, int axes, const Band& band, const ReadReport& report) {
  const ValueReader& reader = limit.reader;
  const std::int64_t width = band.extent[axes - 1];
  CellBuilder builder(axes, band, reader.depth());
  std::vector<double> buffer;
  std::vector<std::int64_t> counts;
  const auto scan = [&](const Area& subarea, std::int64_t position, std::int64_t length) {
    counts.assign(length, 0);
    reader.read(subarea, buffer, [&](const Line& line) { reader.count(line, &counts[line.position]); });
    // Without a share, any count is too many, and equal ones make longer runs.
    const auto count_at = [&](std::int64_t i) {
      return limit.share == 0 && counts[i] > 0 ? reader.depth() : counts[i];
    };
    for (std::int64_t i = 0; i < length;) {
      const std::int64_t start = i++;
      if (counts[start] == 0) continue;
      const std::int64_t end = std::min(length, start + width - (position + start) % width);
      while (i < end && count_at(i) == count_at(start)) ++i;
      builder.add({position + start, position + i, count_at(start)});
    }
    report(length);
  };
  for_each_subarea({band.scene, {}, band.extent}, reader, scan);
  return builder.finish();
}

Avoided::Cells cells_in(const ScenePlaces& stored) {
  Avoided::Cells cells{static_cast<int>(stored.focus.at(0).at(0))};
  cells.runs.reserve(stored.allowed.runs().size());
  std::int64_t rank = 0;
  for (const auto& [start, length, end_rank] : stored.allowed.runs())
    cells.runs.push_back({start, start + length, (end_rank - std::exchange(rank, end_rank)) / length});
  return cells;
}

}  // namespace fastshard
