// Reads boxes of a scene's array, and tells which elements hold chosen values.
#pragma once

#include <cmath>

#include "fastshard/patches/grid.hpp"
#include "fastshard/patches/grid_reader.hpp"

namespace fastshard {

// A box along the cut axes. Its positions are numbered in C order.
struct Area {
  std::int64_t scene = 0;
  PerCut start = {};
  PerCut extent = {1, 1, 1, 1};
};

// Consecutive positions of an area, each with `depth` consecutive elements.
struct Line {
  const double* elements;
  std::int64_t position;
  std::int64_t length;
  std::int64_t depth;
};

class ValueReader {
 public:
  // `argument` is what asked for it.
  ValueReader(const Scenes& scenes, const std::string& array, const std::vector<double>& values,
              std::optional<std::int64_t> channel, const std::string& argument, Pooling pooling);

  std::int64_t value_count() const { return std::ssize(values_) + (has_nan_ ? 1 : 0); }
  // The elements at one position: its channels, the steps of a window, and any other axes that are not cut.
  std::int64_t depth() const { return depth_; }
  // All that decides its answers, the files' versions too. Nothing if these cannot be told.
  std::optional<std::string> identity() const;
  const ShardSet& shards() const { return scenes_.files().shards(); }
  const Array& array() const { return array_.array(); }

  // Which of the values this is, or -1.
  std::int64_t find(double element) const {
    if (element < lowest_ || element > highest_) return -1;
    if (std::isnan(element)) return has_nan_ ? std::ssize(values_) : -1;
    if (values_.size() == 1) return 0;
    const auto found = std::ranges::lower_bound(values_, element);
    return *found == element ? found - values_.begin() : -1;
  }

  // Adds, for each position of the line, how many of its elements hold one of the values.
  template <class Count>
  void count(const Line line, Count* counts) const {
    if (line.depth == 1 && values_.size() <= 1) {
      const double value = values_.empty() ? NAN : values_[0];
      const bool nan = has_nan_;
      for (const double element : std::span(line.elements, line.length))
        *counts++ += static_cast<int>(element == value) + static_cast<int>(nan && std::isnan(element));
      return;
    }
    for (std::int64_t i = 0; i < line.length; ++i) {
      for (const double element : std::span(line.elements + i * line.depth, line.depth))
        counts[i] += find(element) >= 0 ? 1 : 0;
    }
  }

  // Every element is in one line. A position may be in several, and an array that lacks a cut axis repeats
  // along it.
  void read(const Area& area, std::vector<double>& buffer,
            const std::function<void(const Line&)>& take) const;

 private:
  void choose_channel(std::int64_t channel, const std::string& argument);
  void read_box(const Area& area, Shape start, Shape extent, std::vector<double>& buffer,
                const std::function<void(const Line&)>& take) const;
  void split(const Area& area, const Shape& extent, const double* elements,
             const std::function<void(const Line&)>& take) const;

  const Scenes& scenes_;
  SceneArray array_;
  std::optional<GridReader> on_grid_;
  std::vector<int> cut_;  // For each axis of a row, its place among the cut axes, or -1.
  Shape start_;           // Of what is read along the axes that are not cut.
  Shape extent_;
  std::int64_t depth_ = 1;
  std::vector<double> values_;  // Sorted, and rounded to the stored type.
  bool has_nan_ = false;
  double lowest_ = INFINITY;
  double highest_ = -INFINITY;
};

}  // namespace fastshard
