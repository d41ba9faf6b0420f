#include "fastshard/cpu/label_map.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

namespace fastshard {
namespace {

constexpr std::int64_t max_tabled = 1 << 16;

// A `huge` label is a uint64 beyond the highest int64.
double label_as_double(std::int64_t label, bool huge, bool missing) {
  if (missing) return std::numeric_limits<double>::quiet_NaN();
  return huge ? static_cast<double>(static_cast<std::uint64_t>(label)) : static_cast<double>(label);
}

std::int64_t clipped_label(std::int64_t label, bool huge, std::int64_t low, std::int64_t high) {
  if (!huge) return std::clamp(label, low, high);
  return high < std::numeric_limits<std::int64_t>::max() ? high : label;
}

}  // namespace

LabelMap::LabelMap(const ValueRules& rules, bool is_unsigned) : is_unsigned_(is_unsigned) {
  for (const double value : rules.nodata) {
    // The largest value of a 64-bit type rounds up to a double that the type lacks.
    const std::uint64_t largest = is_unsigned ? ~0ULL : ~0ULL >> 1;
    if (value >= static_cast<double>(largest)) {
      nodata_.push_back(static_cast<std::int64_t>(largest));
    } else {
      nodata_.push_back(value < 0 ? static_cast<std::int64_t>(value)
                                  : static_cast<std::int64_t>(static_cast<std::uint64_t>(value)));
    }
  }
  std::int64_t end = 256;  // Common labels, mapped or not, take the same branch.
  for (const auto& [label, replacement] : rules.remap) {
    if (label <= -max_tabled || label >= max_tabled) {
      others_.emplace_back(label, replacement);
    } else {
      first_ = std::min(first_, label);
      end = std::max(end, label + 1);
    }
  }
  table_.resize(end - first_);
  std::iota(table_.begin(), table_.end(), first_);
  for (const auto& [label, replacement] : rules.remap) {
    if (label >= first_ && label < end) table_[label - first_] = replacement;
  }
}

std::int64_t LabelMap::search(std::int64_t label) const {
  const auto found =
      std::ranges::lower_bound(others_, label, {}, [](const auto& pair) { return pair.first; });
  return found != others_.end() && found->first == label ? found->second : label;
}

std::array<std::int64_t, 4> LabelMap::parameters(std::int64_t fill, std::int64_t low,
                                                 std::int64_t high) const {
  return {std::bit_cast<std::int64_t>(this), fill, low, high};
}

template <class To, bool only_remaps>
void LabelMap::convert(const ConvertArgs& args) {
  const auto* const parameters = static_cast<const std::int64_t*>(args.parameters);
  const LabelMap& map = *std::bit_cast<const LabelMap*>(parameters[0]);
  const std::int64_t* const table = map.table_.data();
  const std::uint64_t tabled = map.table_.size();
  const std::uint64_t first = map.first_;
  const std::int64_t columns = args.columns;
  for (std::int64_t row = 0; row < args.rows; ++row) {
    const std::byte* const source = args.source + row * args.row_stride;
    std::byte* const target = args.target + row * columns * sizeof(To);
    for (std::int64_t column = 0; column < columns; ++column) {
      const auto parameter = [&](int entry) {
        return parameters[entry * args.spacing + (args.spacing > 1 ? column : 0)];
      };
      std::int64_t label = 0;
      std::memcpy(&label, source + column * sizeof label, sizeof label);
      const bool missing = !only_remaps && std::ranges::count(map.nodata_, label) > 0;
      const bool huge = map.is_unsigned_ && label < 0 && !missing;
      if (missing) label = parameter(1);
      label = label - first < tabled ? table[label - first] : map.search(label);
      auto result = static_cast<To>(label);
      if constexpr (std::is_same_v<To, double>) {
        result = label_as_double(label, huge, missing);
      } else if constexpr (!only_remaps) {
        result = clipped_label(label, huge, parameter(2), parameter(3));
      }
      std::memcpy(target + column * sizeof result, &result, sizeof result);
    }
  }
}

ConvertKernel LabelMap::kernel(DType to, bool only_remaps) {
  if (to == DType::float64) return convert<double, false>;
  return only_remaps ? convert<std::int64_t, true> : convert<std::int64_t, false>;
}

}  // namespace fastshard
