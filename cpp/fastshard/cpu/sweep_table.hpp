#pragma once

#include "fastshard/cpu/sweeps.hpp"

namespace fastshard {

// A recipe's sweeps. They depend on the orientation and on the view's strides: those for the usual strides
// are prepared at once, and others as they turn up, in a cache for each thread.
class SweepTable {
 public:
  // It shares those that are the same in `earlier`, so that those of a thousand datasets stay cached.
  SweepTable(const Recipe& recipe, const BoxView& usual, const Kernels& kernels, const SweepTable* earlier);

  bool scalar() const { return scalar_; }
  // These two for the usual strides.
  std::int64_t scratch_bytes() const { return scratch_bytes_; }
  std::int64_t table_bytes() const { return table_bytes_; }

  // For a plain view. Valid until this thread's next `trim_cache`.
  const Sweeps& find(const BoxView& view, const Draw& draw, bool padded = false) const {
    const int orientation = recipe_.orientation_in(draw);
    bool usual = (!padded || recipe_.padded == recipe_.stored) && view.packed == usual_packed_;
    for (const auto& [axis, stride] : usual_strides_) usual = usual && view.strides[axis] == stride;
    return usual ? *usual_[orientation] : cached(view, orientation, padded);
  }
  static void trim_cache();

 private:
  const Sweeps& cached(const BoxView& view, int orientation, bool padded) const;

  const Recipe& recipe_;
  const Kernels& kernels_;
  std::int64_t id_;
  bool scalar_ = false;
  std::int64_t scratch_bytes_ = 0;
  std::int64_t table_bytes_ = 0;
  std::uint64_t usual_packed_;
  std::vector<std::pair<int, std::int64_t>> usual_strides_;  // Of the axes with several entries.
  std::array<std::shared_ptr<const Sweeps>, orientations> usual_;
};

}  // namespace fastshard
