#include "fastshard/prepare/column.hpp"

#include <bit>

namespace fastshard {
namespace {

float from_float16(std::uint16_t bits) {
  const std::uint32_t magnitude = (bits & 0x7FFFU) << 13;
  const std::uint32_t special = magnitude >= 0x0F800000 ? 0x7F800000 : 0;  // Infinity or NaN.
  const auto scaled = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) * 0x1p112F);
  return std::bit_cast<float>(scaled | special | (bits & 0x8000U) << 16);
}

}  // namespace

template <class Stored, class Wide, class Decode>
void Column::widen(const std::byte* data, std::size_t size, Decode decode) {
  std::vector<Wide>& wide = std::get<Buffers<Wide>>(buffers_).wide;
  if (wide.size() < size) wide.resize(size);
  const auto* stored = reinterpret_cast<const Stored*>(data);
  std::transform(stored, stored + size, wide.begin(),
                 [&](Stored value) { return static_cast<Wide>(decode(value)); });
  values_ = std::span(wide).first(size);
}

void Column::load(std::byte* data, DType dtype, std::int64_t samples, std::int64_t values_per_sample) {
  per_sample_ = values_per_sample;
  gathered_ = 0;
  stretches_.clear();
  const auto size = static_cast<std::size_t>(samples * values_per_sample);
  switch (dtype) {
    case DType::boolean:
      return widen<std::uint8_t, float>(data, size, [](std::uint8_t byte) { return byte != 0; });
    case DType::int8:
      return widen<std::int8_t, float>(data, size);
    case DType::uint8:
      return widen<std::uint8_t, float>(data, size);
    case DType::int16:
      return widen<std::int16_t, float>(data, size);
    case DType::uint16:
      return widen<std::uint16_t, float>(data, size);
    case DType::int32:
      return widen<std::int32_t, double>(data, size);
    case DType::uint32:
      return widen<std::uint32_t, double>(data, size);
    case DType::int64:
      return widen<std::int64_t, double>(data, size);
    case DType::uint64:
      return widen<std::uint64_t, double>(data, size);
    case DType::float16:
      return widen<std::uint16_t, float>(data, size, [](std::uint16_t bits) { return from_float16(bits); });
    case DType::bfloat16:
      return widen<std::uint16_t, float>(data, size,
                                         [](std::uint32_t bits) { return std::bit_cast<float>(bits << 16); });
    case DType::float32:
      values_ = std::span(reinterpret_cast<float*>(data), size);
      return;
    default:
      values_ = std::span(reinterpret_cast<double*>(data), size);
  }
}

Reals Column::samples(std::int64_t first, std::int64_t count) const {
  return std::visit([&](auto all) -> Reals { return all.subspan(first * per_sample_, count * per_sample_); },
                    values_);
}

template <class T>
std::span<T> Column::gathered_beside(std::span<T> values) {
  std::vector<T>& gathered = std::get<Buffers<T>>(buffers_).gathered;
  // Along channels that are cut, blocks are gathered with more than they hold.
  const auto needed = std::max<std::size_t>(values.size(), gathered_ + per_sample_);
  if (gathered.size() < needed) gathered.resize(needed);
  return gathered;
}

void Column::keep(std::int64_t sample, const Footprint& footprint, const Contribution& contribution) {
  if (contribution.whole) return add({false, sample * per_sample_, per_sample_, footprint.inner()});
  const auto gather = [&](auto values) {
    for (const Block& block : contribution.blocks) {
      const auto [size, inner] =
          footprint.gather(block, &values[sample * per_sample_], &gathered_beside(values)[gathered_]);
      if (size > 0) add({true, std::exchange(gathered_, gathered_ + size), size, inner});
    }
  };
  std::visit(gather, values_);
}

void Column::add(const Stretch& stretch) {
  if (!stretches_.empty()) {
    Stretch& last = stretches_.back();
    if (last.gathered == stretch.gathered && last.start + last.size == stretch.start &&
        last.inner == stretch.inner) {
      last.size += stretch.size;
      return;
    }
  }
  stretches_.push_back(stretch);
}

Reals Column::reals_of(const Stretch& stretch) {
  const auto part = [&]<class T>(std::span<T> values) -> Reals {
    if (stretch.gathered) values = std::get<Buffers<T>>(buffers_).gathered;
    return values.subspan(stretch.start, stretch.size);
  };
  return std::visit(part, values_);
}

}  // namespace fastshard
