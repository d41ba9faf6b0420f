#include "fastshard/cpu/integer_vectors.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace fastshard {
namespace {

__extension__ using Wide = __int128;

template <class From, class To>
void convert(const ConvertArgs& args) {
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
constexpr ConvertKernel from_type[] = {convert<From, std::int8_t>,   convert<From, std::int16_t>,
                                       convert<From, std::int32_t>,  convert<From, std::int64_t>,
                                       convert<From, std::uint8_t>,  convert<From, std::uint16_t>,
                                       convert<From, std::uint32_t>, convert<From, std::uint64_t>};

}  // namespace

ConvertKernel find_integer_vectors(DType from, DType to) {
  constexpr const ConvertKernel* tables[] = {from_type<std::int8_t>, from_type<std::int16_t>,
                                             from_type<std::int32_t>, from_type<std::int64_t>};
  constexpr auto first = static_cast<int>(DType::int8);
  return tables[static_cast<int>(from) - first][static_cast<int>(to) - first];
}

}  // namespace fastshard
