#include "fastshard/cpu/integer_kernels.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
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

__extension__ using Wide = __int128;

template <class From, class To>
void negate_kernel(const ConvertArgs& args) {
  const double* scales = static_cast<const double*>(args.parameters) + args.spacing;
  const double* marks = scales + args.spacing;
  std::byte* target = args.target;
  for (std::int64_t row = 0; row < args.rows; ++row) {
    for (std::int64_t column = 0; column < args.columns; ++column, target += sizeof(To)) {
      From stored = 0;
      std::memcpy(&stored, args.source + row * args.row_stride + column * args.column_stride, sizeof stored);
      const std::int64_t at = args.spacing > 1 ? column : 0;
      Wide value = scales[at] < 0 ? -Wide{stored} : Wide{stored};
      if (!std::isnan(marks[at]))
        value = std::clamp<Wide>(value, std::numeric_limits<To>::min(), std::numeric_limits<To>::max());
      const auto result = static_cast<To>(value);
      std::memcpy(target, &result, sizeof result);
    }
  }
}

// In DType's order.
template <class From>
constexpr ConvertKernel from_type[] = {
    negate_kernel<From, std::int8_t>,   negate_kernel<From, std::int16_t>, negate_kernel<From, std::int32_t>,
    negate_kernel<From, std::int64_t>,  negate_kernel<From, std::uint8_t>, negate_kernel<From, std::uint16_t>,
    negate_kernel<From, std::uint32_t>, negate_kernel<From, std::uint64_t>};

}  // namespace

ConvertKernel find_integer_vectors(DType from, DType to) {
  constexpr const ConvertKernel* tables[] = {from_type<std::int8_t>, from_type<std::int16_t>,
                                             from_type<std::int32_t>, from_type<std::int64_t>};
  constexpr auto first = static_cast<int>(DType::int8);
  return tables[static_cast<int>(from) - first][static_cast<int>(to) - first];
}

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
