#pragma once

#include <memory>

#include "fastshard/dataset/scaling.hpp"
#include "fastshard/kernels/kernels.hpp"

namespace fastshard {

class LabelMap;

constexpr DType real_part(DType type) {
  if (!is_complex(type)) return type;
  return type == DType::complex64 ? DType::float32 : DType::float64;
}

// The kernels that take elements from one type to another by way of a field's value transforms. Most fields
// need one. Several hand on runs that stay in the L1 cache.
class Conversion {
 public:
  // `scaling` has one entry, or one per channel. `column_channels` is given if channels vary along a row.
  Conversion(DType from, DType to, const std::vector<Scaling>& scaling, const ValueRules& rules,
             const std::vector<std::int64_t>& column_channels, const Kernels& kernels);

  bool per_column() const { return per_column_; }
  bool only_copies(const Kernels& kernels) const {
    return ops_.size() == 1 && ops_[0].kernel == kernels.copy;
  }
  std::int64_t table_bytes() const;
  // The bytes that an element counts for in a Lookahead's rate.
  std::int64_t paced_size() const { return ops_.back().to_double != nullptr ? 8 : ops_.back().to_size; }
  // Makes it read elements `stride` bytes apart in rows of a cache line or more, if a kernel can.
  bool follow(std::int64_t stride, const Kernels& kernels);
  // The same for a transposition, into rows of whole cache lines.
  bool follow_turned(std::int64_t stride, const Kernels& kernels);

  // Takes the source, row stride, target, rows, columns, seam and lookahead from `args`.
  void run(ConvertArgs& args, std::int64_t channel) const {
    ops_.size() == 1 ? ops_[0].run(args, channel, 0) : run_chain(args, channel);
  }
  bool operator==(const Conversion&) const = default;

 private:
  struct Op {
    ConvertKernel kernel;
    std::int64_t column_stride;
    std::int64_t to_size;
    std::int64_t units = 1;  // What the kernel counts per element: bytes, or halves of a complex number.
    ConvertKernel to_double = nullptr;
    std::vector<std::byte> parameters = {};
    std::int64_t spacing = 1;
    std::int64_t channel_bytes = 0;  // From one channel's parameters to the next one's.
    std::int64_t column_bytes = 0;
    std::string nan_error = {};

    void run(ConvertArgs& args, std::int64_t channel, std::int64_t column) const {
      args.column_stride = column_stride;
      args.columns *= units;
      args.parameters = parameters.data() + channel * channel_bytes + column * column_bytes;
      args.spacing = spacing;
      args.to_double = to_double;
      args.nan_error = nan_error.empty() ? nullptr : nan_error.c_str();
      kernel(args);
    }
    bool operator==(const Op&) const = default;
  };
  struct Builder;

  void run_chain(const ConvertArgs& args, std::int64_t channel) const;

  DType from_;
  DType to_;
  bool per_column_;
  std::vector<Op> ops_;
  std::shared_ptr<const LabelMap> labels_;
};

}  // namespace fastshard
