#pragma once

#include "fastshard/cpu/sweep.hpp"
#include "fastshard/recipe/regions.hpp"

namespace fastshard {

// Copies a box that overhangs into a dense one of full size, with the field's padding around it.
class Padder {
 public:
  Padder(const FieldLayout& field, const Input& input, const Kernels& kernels);

  // The stored type, or a wider one if the padding needs that.
  DType type() const { return type_; }
  BoxView layout() const { return {nullptr, strides_.data(), input_.region.indexed}; }
  std::int64_t scratch_bytes() const { return scratch_bytes_; }
  // The result starts at `scratch`. It owns nothing meanwhile.
  void run(const Box& box, const BoxView& view, const Draw& draw, std::byte* scratch) const;

 private:
  struct Copy;

  const Input& input_;
  DType type_;
  Shape strides_;
  std::array<std::byte, 16> value_{};  // One element of `type_`.
  std::optional<Sweep> widen_;
  std::int64_t tables_at_ = 0;
  std::int64_t narrow_at_ = 0;
  std::int64_t scratch_bytes_ = 0;
};

}  // namespace fastshard
