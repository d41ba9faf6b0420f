#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <span>
#include <unordered_map>
#include <vector>

namespace fastshard {

// How often each value occurs.
class LabelCounts {
 public:
  static constexpr std::size_t most_labels = 1 << 20;

  // Skips NaN and `nodata`. Throws std::invalid_argument for a value that is not a whole number below 2^53,
  // and for too many different ones.
  template <class T>
  void add(std::span<const T> values, double nodata) {
    for (const double value : values) {
      if (value == nodata) continue;
      if (value >= 0 && value < static_cast<double>(small_.size())) {
        const auto label = static_cast<std::int64_t>(value);
        if (static_cast<double>(label) == value) {
          ++small_[label];
          continue;
        }
      }
      if (!std::isnan(value)) add_rare(value);
    }
  }

  void add_to(std::map<std::int64_t, std::int64_t>& totals) const;

 private:
  void add_rare(double value);

  std::vector<std::int64_t> small_;  // Indexed by label; it grows to the largest seen, up to `most_labels`.
  std::unordered_map<std::int64_t, std::int64_t> others_;
};

}  // namespace fastshard
