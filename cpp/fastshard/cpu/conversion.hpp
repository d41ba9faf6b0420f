#pragma once

#include <memory>

#include "fastshard/kernels/kernels.hpp"
#include "fastshard/recipe/values.hpp"

namespace fastshard {

class LabelMap;

// The kernels for the ops of some Values. Most fields need one. Several hand on runs that stay in the L1
// cache.
class Conversion {
 public:
  // `column_channels` is given if channels vary along a row.
  Conversion(const Values& values, const Kernels& kernels, const Shape& column_channels = {});

  bool per_column() const { return per_column_; }
  bool only_copies(const Kernels& kernels) const {
    return calls_.size() == 1 && calls_[0].kernel == kernels.copy;
  }
  // Whether a kernel sees the rows as they are given, and not joined or cut into pieces.
  bool keeps_rows() const { return calls_.size() == 1 && calls_[0].to_double == nullptr && !labels_; }
  std::int64_t table_bytes() const;
  // The bytes that an element counts for in a Lookahead's rate.
  std::int64_t paced_size() const { return calls_.back().to_double != nullptr ? 8 : calls_.back().to_size; }
  // Makes it read elements `stride` bytes apart in rows of a cache line or more, if a kernel can.
  bool follow(std::int64_t stride, const Kernels& kernels);
  // The same for a transposition, into rows of whole cache lines.
  bool follow_turned(std::int64_t stride, const Kernels& kernels);

  // Takes the source, row stride, target, rows, columns, seam and lookahead from `args`.
  void run(ConvertArgs& args, std::int64_t channel) const {
    calls_.size() == 1 ? calls_[0].run(args, channel, 0) : run_chain(args, channel);
  }
  void run(const std::byte* source, std::int64_t count, std::byte* target) const;  // For adjacent elements.
  bool operator==(const Conversion&) const = default;

 private:
  struct Call {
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
    bool operator==(const Call&) const = default;
  };

  Call call_for(const Values::Op& op, bool by_column, const Kernels& kernels);
  void tabulate(Call& call, const Values::Op& op, const Shape& column_channels) const;
  void run_chain(const ConvertArgs& args, std::int64_t channel) const;

  DType from_;
  DType to_;
  bool per_column_;
  std::vector<Call> calls_;
  std::shared_ptr<const LabelMap> labels_;
};

}  // namespace fastshard
