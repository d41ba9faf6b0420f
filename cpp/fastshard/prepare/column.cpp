#include "fastshard/prepare/column.hpp"

#include <bit>

#include "fastshard/kernels/dispatch.hpp"

namespace fastshard {

void Column::load(std::byte* data, DType dtype, std::int64_t samples, std::int64_t values_per_sample) {
  per_sample_ = values_per_sample;
  gathered_ = 0;
  stretches_.clear();
  const auto size = static_cast<std::size_t>(samples * values_per_sample);
  const auto widen = [&]<class T>(Buffers<T>& buffers, DType wide) {
    if (dtype != wide) {
      if (!widening_) widening_.emplace(values_of(dtype, wide), select_kernels());
      if (buffers.wide.size() < size) buffers.wide.resize(size);
      widening_->run(data, samples * values_per_sample, reinterpret_cast<std::byte*>(buffers.wide.data()));
    }
    values_ = std::span(dtype != wide ? buffers.wide.data() : reinterpret_cast<T*>(data), size);
  };
  needs_double(dtype) ? widen(std::get<1>(buffers_), DType::float64)
                      : widen(std::get<0>(buffers_), DType::float32);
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
