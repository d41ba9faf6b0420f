// Batches and their samples as xtensor expressions, without a copy. Link fastshard::xtensor.
#pragma once

#include <complex>
#include <stdexcept>
#include <type_traits>
#include <xtensor/containers/xadapt.hpp>

#include "fastshard/pipeline/loader.hpp"

namespace fastshard {
namespace detail {

template <class T>
bool holds(DType type) {
  if (sizeof(T) != static_cast<std::size_t>(size_of(type))) return false;
  if (type == DType::boolean) return std::is_same_v<T, bool>;
  if (is_signed_integer(type)) return std::is_integral_v<T> && std::is_signed_v<T>;
  if (is_integral(type)) return std::is_unsigned_v<T> && !std::is_same_v<T, bool>;
  if (is_complex(type))
    return std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>;
  return std::is_floating_point_v<T>;
}

template <class T>
auto adapt(Buffer buffer, DType type, std::int64_t offset, const Shape& shape) {
  if (!holds<T>(type)) {
    throw std::invalid_argument("The field holds " + std::string(name_of(type)) +
                                ". View it as that type, or give the field a dtype.");
  }
  std::byte* const data = buffer.get() + offset;
  return xt::adapt_smart_ptr<xt::layout_type::row_major>(
      reinterpret_cast<T*>(data), std::vector<std::size_t>(shape.begin(), shape.end()), std::move(buffer));
}

}  // namespace detail

// One field of a batch, with the samples along the first axis. A view keeps its memory alive.
template <class T>
auto batch_view(const Loader& loader, const Batch& batch, std::size_t field = 0) {
  const TensorType& type = loader.types().at(field);
  return detail::adapt<T>(batch.buffers.at(field), type.dtype, 0, batch.shape(type, field));
}

// One field of one sample of a batch, with any padding.
template <class T>
auto sample_view(const Loader& loader, const Batch& batch, std::int64_t sample, std::size_t field = 0) {
  if (sample < 0 || sample >= batch.size) {
    throw std::out_of_range("Sample " + std::to_string(sample) + " is outside a batch of " +
                            std::to_string(batch.size) + ".");
  }
  TensorType type = loader.types().at(field);
  const Shape whole = batch.shape(type, field);
  if (whole.size() <= type.shape.size())
    throw std::invalid_argument("This field has no axis of samples. Use batch_view.");
  type.shape.assign(whole.begin() + 1, whole.end());
  return detail::adapt<T>(batch.buffers.at(field), type.dtype, sample * type.bytes(), type.shape);
}

}  // namespace fastshard
