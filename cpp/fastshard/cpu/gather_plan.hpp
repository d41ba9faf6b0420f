#pragma once

#include <vector>

#include "fastshard/kernels/kernels.hpp"
#include "fastshard/recipe/axis_map.hpp"

namespace fastshard {

// How to bring strided elements into order: the output is cut into planes of rows of columns, and
// one gather kernel serves every row.
class GatherPlan {
 public:
  struct Plane {
    std::int64_t offset;
    std::int64_t channel;

    bool operator==(const Plane&) const = default;
  };

  // With `by_channel`, the entries of the axis C are scaled differently and must be told apart.
  GatherPlan(std::vector<StridedAxis> axes, std::int64_t offset, int element_size, bool by_channel,
             const Kernels& kernels);

  // Whether a row's elements are already adjacent and in order.
  bool in_order() const { return in_order_; }
  std::int64_t column_stride() const { return column_stride_; }  // 0 if it varies.
  bool transposes() const { return transposes_; }
  bool shuffles() const { return !masks_.empty(); }
  // Whether it costs about as much as moving the elements one by one, or is that.
  bool scalar() const { return scalar_; }
  std::int64_t table_bytes() const {
    return 16 * std::ssize(planes) + 8 * std::ssize(offsets_) + std::ssize(masks_);
  }
  void run(const std::byte* first_row, std::int64_t count, std::byte* target) const {
    kernel_({first_row,
             row_stride,
             column_stride_,
             target,
             count,
             columns,
             element_size_,
             {loads_, offsets_.data(), masks_.data()}});
  }
  bool operator==(const GatherPlan&) const = default;

  std::vector<Plane> planes;
  std::int64_t rows = 1;
  std::int64_t row_stride = 0;
  std::int64_t columns = 1;
  std::vector<std::int64_t> column_channels;  // Per column, if channels alternate within a row.
  std::int64_t lowest = 0;                    // The bytes that a plane reads, from its offset.
  std::int64_t highest = 0;

 private:
  void plan_row(std::vector<StridedAxis>& axes, const Kernels& kernels);
  void plan_shuffle(const Kernels& kernels);

  int element_size_;
  GatherKernel kernel_ = nullptr;
  bool in_order_ = false;
  bool transposes_ = false;
  bool scalar_ = false;
  std::int64_t column_stride_ = 0;
  std::int64_t loads_ = 0;
  std::vector<std::int64_t> offsets_;
  std::vector<std::uint8_t> masks_;
};

}  // namespace fastshard
