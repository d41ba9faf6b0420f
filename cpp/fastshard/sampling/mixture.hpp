// Which source, and which of its samples, stands at each place of an epoch. It needs no table of samples,
// and a place costs a step for each level of a binary tree over the sources.
//
// The epoch gives each source its share to within one. Each fork of the tree deals its places to its two
// branches as Bresenham draws a line, so every stretch of the epoch holds nearly the same shares. A source's
// draws are counted from epoch 0, and each lap of them is a permutation of its samples.
//
// Saved states depend on all of this, so it may never change.
#pragma once

#include <mutex>
#include <span>

#include "fastshard/base/process.hpp"
#include "fastshard/sampling/drawing.hpp"
#include "fastshard/sampling/shares.hpp"

namespace fastshard {

class Mixture {
 public:
  struct Source {
    std::int64_t size = 0;
    bool is_mix = false;  // It shuffles itself, and is taken in order so that its own shares hold.
  };

  Mixture(const Shares& shares, std::span<const Source> sources, std::int64_t length, const Drawing& drawing);

  // Thread-safe. Many places at once take less time each.
  void locate(std::span<const std::int64_t> places, std::int64_t epoch, std::span<Drawn> drawn) const;
  // For a mix within a source.
  static Drawing drawing_within(const Drawing& drawing, std::int64_t source) {
    return {derive_key(drawing.seed, source), drawing.shuffle, drawing.run_length, false, drawing.repacks};
  }

 private:
  // A branch is a fork's number, or the complement of a leaf's.
  using Branches = std::array<std::int32_t, 2>;
  struct Fork {
    Branches branches;
    std::int32_t first, middle, end;  // Of the branches' leaves.
  };
  struct Leaf {
    std::int64_t source;
    std::int64_t size;
    std::int64_t run_length;  // Of the samples that a lap keeps together; 0 if it keeps their order.
    std::uint64_t key;
  };
  struct Epoch;
  struct Recent {
    std::mutex mutex;
    std::array<std::shared_ptr<const Epoch>, 4> epochs;
  };

  std::int32_t add_branch(const std::vector<Branches>& tree, std::int32_t branch);
  std::shared_ptr<const Epoch> make_epoch(std::int64_t number) const;
  std::shared_ptr<const Epoch> epoch_of(std::int64_t number) const;
  void find_leaves(const Epoch& epoch, std::span<Drawn> drawn) const;

  Drawing drawing_;
  std::vector<Fork> forks_;
  std::vector<Leaf> leaves_;     // From left to right.
  std::vector<Uint128> bounds_;  // Of the leaves' shares of an epoch, in 2^-64 of a sample.
  mutable PerProcess<Recent> recent_;
};

}  // namespace fastshard
