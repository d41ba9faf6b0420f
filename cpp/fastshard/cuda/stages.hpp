// The order in which a batch's kernels run. Each stage is launched once for each output that needs it.
#pragma once

#include <array>

#include "fastshard/cuda/kernels/tasks.hpp"

namespace fastshard::cuda {

#define FASTSHARD_NAME(name) name,
enum class Kernel : std::uint8_t { FASTSHARD_CUDA_KERNELS(FASTSHARD_NAME) count };
#undef FASTSHARD_NAME

inline constexpr int summary_stages = 4;

enum class Stage : std::uint8_t {
  fill,
  stack,
  tabulate,
  move,
  resize,
  warp,
  sum_greys,
  total_greys,
  recolor,
  add_noise,
  blur_x,
  blur_y,
  blur_z,
  brighten,
  summarise_for_contrast,
  change_contrast = summarise_for_contrast + summary_stages,
  shrink,
  enlarge,
  summarise_for_gamma,
  raise_shares = summarise_for_gamma + summary_stages,
  summarise_raised,
  restore_moments = summarise_raised + summary_stages,
  find_tokens,
  count_positions,
  blank_overhang,
  blank_outside,
  reorder,
  replace_first,
  settle,
  count,
};

constexpr Stage operator+(Stage stage, int later) {
  return static_cast<Stage>(static_cast<int>(stage) + later);
}

constexpr Kernel kernel_of(Stage stage) {
  using enum Kernel;
  constexpr std::array kernels{move,
                               move,
                               tabulate,
                               move,
                               resize,
                               warp,
                               sum_greys,
                               total_greys,
                               recolor,
                               add_noise,
                               blur,
                               blur,
                               blur,
                               brighten,
                               find_origin,
                               sum_blocks,
                               sum_lanes,
                               total_lanes,
                               change_contrast,
                               move,
                               resize,
                               find_origin,
                               sum_blocks,
                               sum_lanes,
                               total_lanes,
                               raise_shares,
                               find_origin,
                               sum_blocks,
                               sum_lanes,
                               total_lanes,
                               restore_moments,
                               find_tokens,
                               count_positions,
                               move,
                               blank_outside,
                               move,
                               move,
                               move};
  static_assert(kernels.size() == static_cast<std::size_t>(Stage::count));
  return kernels[static_cast<int>(stage)];
}

}  // namespace fastshard::cuda
