#pragma once

#include "fastshard/cpu/padder.hpp"
#include "fastshard/cpu/sweeps.hpp"

namespace fastshard {

// Turns a view of a field's box into its output. Kernel calls depend on the view's strides: those for the
// array's own are prepared at once, and others as they turn up, in a cache for each thread.
class FieldProgram {
 public:
  // It shares the kernel calls that are the same in `earlier`, so that those of a thousand datasets stay
  // cached.
  FieldProgram(FieldLayout layout, const Input& input, const Augment& augment, const Kernels& kernels,
               const FieldProgram* earlier);

  const FieldLayout& layout() const { return layout_; }
  bool scalar() const { return scalar_; }
  std::int64_t scratch_bytes() const { return scratch_bytes_; }  // For the array's own strides.
  const Padder* padder() const { return padder_.get(); }         // Null if it never overhangs.

  // For a plain view, or with `padded` for the padder's. Valid until this thread's next `trim_cache`.
  const Sweeps& sweeps(const BoxView& view, const Draw& draw, bool padded = false) const {
    const int orientation = augmented_ ? draw.orientation : upright;
    bool usual = !padded && view.packed == usual_packed_;
    for (const auto& [axis, stride] : usual_strides_) usual = usual && view.strides[axis] == stride;
    return usual ? *usual_[orientation] : cached(view, orientation, padded);
  }
  static void trim_cache();

 private:
  const Sweeps& cached(const BoxView& view, int orientation, bool padded) const;

  FieldLayout layout_;
  const Region& region_;
  const Kernels& kernels_;
  std::int64_t id_;
  bool augmented_;
  bool scalar_ = false;
  std::int64_t scratch_bytes_ = 0;
  std::uint64_t usual_packed_ = 0;
  std::vector<std::pair<int, std::int64_t>>
      usual_strides_;  // Of the axes on which a box has several entries.
  std::array<std::shared_ptr<const Sweeps>, orientations> usual_;
  std::unique_ptr<const Padder> padder_;
};

}  // namespace fastshard
