#pragma once

#include "fastshard/cpu/sweep.hpp"
#include "fastshard/recipe/regions.hpp"

namespace fastshard {

// The strides of a Stacker's copy of a box with these counts.
void fill_stacked_strides(std::span<const std::int64_t> counts, const FieldLayout& field,
                          std::int64_t* strides);

// Copies the boxes of a stack's members into one, channel after channel, in the stack's type.
class Stacker {
 public:
  Stacker(const FieldLayout& field, const Input& input, const Regions& regions, const Kernels& kernels);

  // The stack's. Its `members` are the inputs to copy from.
  const Input& input() const { return input_; }
  // Of the copy, and of the room that it needs behind.
  std::int64_t bytes() const { return whole_lines(input_.region.bytes) + spare_bytes_; }
  // The copy's, without data.
  BoxView view_of(const Box& box, Loan& loan) const;
  // `views` has one for each member. It owns nothing meanwhile.
  void run(const Box& box, const BoxView* views, std::byte* target) const;

 private:
  struct Member {
    const Region& region;
    int channel_axis;
    Region channel;                                     // The region of one channel, without that axis.
    std::unique_ptr<const Conversion> conversion = {};  // Null for the stack's own type.
  };

  const FieldLayout& field_;
  const Input& input_;
  std::vector<Member> members_;
  std::int64_t spare_bytes_ = 0;
};

}  // namespace fastshard
