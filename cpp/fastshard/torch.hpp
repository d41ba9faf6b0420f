// Batches as LibTorch tensors, without a copy. Link fastshard::torch.
//
//   for (const std::vector<torch::Tensor>& batch : fastshard::TorchBatches(loader, epoch)) ...
#pragma once

#include <ATen/ops/from_blob.h>
#include <torch/version.h>

#include <iterator>
#include <stdexcept>

#include "fastshard/pipeline/loader.hpp"

namespace fastshard {

inline at::ScalarType torch_dtype(DType type) {
  switch (type) {
    case DType::boolean:
      return at::kBool;
    case DType::int8:
      return at::kChar;
    case DType::int16:
      return at::kShort;
    case DType::int32:
      return at::kInt;
    case DType::int64:
      return at::kLong;
    case DType::uint8:
      return at::kByte;
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 3
    case DType::uint16:
      return at::kUInt16;
    case DType::uint32:
      return at::kUInt32;
    case DType::uint64:
      return at::kUInt64;
#endif
    case DType::float16:
      return at::kHalf;
    case DType::bfloat16:
      return at::kBFloat16;
    case DType::float32:
      return at::kFloat;
    case DType::float64:
      return at::kDouble;
    case DType::complex64:
      return at::kComplexFloat;
    case DType::complex128:
      return at::kComplexDouble;
    default:
      throw std::invalid_argument("This LibTorch has no " + std::string(name_of(type)) +
                                  ". Give the field a dtype that it has.");
  }
}

// One tensor per field. Each keeps its buffer out of the pool until its last view is gone.
inline std::vector<at::Tensor> to_tensors(const Batch& batch, const std::vector<TensorType>& types) {
  std::vector<at::Tensor> tensors;
  for (std::size_t field = 0; field < types.size(); ++field) {
    const Shape shape = batch.shape(types[field], field);
    const Buffer& buffer = batch.buffers.at(field);
    const auto release = [owner = buffer](void*) {};
    tensors.push_back(
        at::from_blob(buffer.get(), shape, release, at::TensorOptions(torch_dtype(types[field].dtype))));
  }
  return tensors;
}

// One pass over a loader, for a range-based for. Prefetching starts at once.
class TorchBatches {
 public:
  class Iterator {
   public:
    using value_type = std::vector<at::Tensor>;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(TorchBatches& batches) : batches_(&batches) { ++*this; }

    const value_type& operator*() const { return tensors_; }
    bool operator==(std::default_sentinel_t) const { return tensors_.empty(); }
    void operator++(int) { ++*this; }
    Iterator& operator++() {
      tensors_.clear();
      if (const auto batch = batches_->stream_->next()) tensors_ = to_tensors(*batch, batches_->types_);
      return *this;
    }

   private:
    TorchBatches* batches_;
    value_type tensors_;
  };

  // `first_step` skips batches without reading them, to resume.
  TorchBatches(const Loader& loader, std::int64_t epoch, std::int64_t first_step = 0)
      : types_(loader.types()) {
    if (first_step < 0 || first_step > loader.steps()) {
      throw std::out_of_range("first_step is " + std::to_string(first_step) + "; expected 0 to " +
                              std::to_string(loader.steps()) + ".");
    }
    stream_ = loader.start({.plan = loader.plan(epoch), .first_step = first_step});
  }

  Iterator begin() { return Iterator(*this); }
  static std::default_sentinel_t end() { return {}; }

 private:
  std::vector<TensorType> types_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace fastshard
