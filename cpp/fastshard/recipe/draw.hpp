// Every random choice about a sample is a pure function of its pick. Saved states depend on these values,
// so they may never change: a new choice takes a new `Choice`.
#pragma once

#include <utility>

#include "fastshard/dataset/augment.hpp"
#include "fastshard/dataset/color_step.hpp"
#include "fastshard/dataset/dataset.hpp"
#include "fastshard/recipe/mapping.hpp"
#include "fastshard/sampling/random.hpp"

namespace fastshard {

// A symmetry of a box: a transposition of H and W, then flips of the result.
enum Orientation : std::uint8_t { upright = 0, flip_x = 1, flip_y = 2, transposed = 4, flip_z = 8 };
inline constexpr int orientations = 16;
inline constexpr std::uint64_t orientation_bits = 5;

// Flips, then quarter turns counter-clockwise, from the low bits of a key.
constexpr int orientation_of(const Augment& augment, std::uint64_t bits) {
  bool x = augment.hflip && (bits & 1) != 0;
  bool y = augment.vflip && (bits & 2) != 0;
  const bool z = augment.dflip && (bits & 16) != 0;
  const std::uint64_t turns = augment.rot90 ? (bits >> 2) & 3 : 0;
  if (turns % 2 == 1) std::swap(x, y);
  x = x != (turns >= 2);
  y = y != (turns == 1 || turns == 2);
  return (x ? flip_x : 0) | (y ? flip_y : 0) | (z ? flip_z : 0) | (turns % 2 == 1 ? transposed : 0);
}

// The axes that augmentation acts on. A signal has only `along_width`.
enum Role : std::uint8_t { along_height, along_width, along_depth };
inline constexpr int roles = 3;
using PerRole = std::array<std::int64_t, roles>;
constexpr int grid_of(int role) { return (role + 1) % roles; }  // Its place among z, y and x.

constexpr bool is_flipped(int orientation, int role) {
  return role >= 0 &&
         (orientation & (role == along_height ? flip_y : (role == along_width ? flip_x : flip_z))) != 0;
}

// What a key is derived for. The first three are the crop's offsets, by Role.
enum class Choice : std::uint8_t {
  patch = roles,
  seed,
  rotation,
  scale,
  window,
  jitter,
  noise,
  step,
  retry,
  shift,
  map,
  view,
  color
};

// The rows and columns of the padded picture that a resized crop takes.
struct Window {
  std::int64_t top = 0;
  std::int64_t left = 0;
  std::int64_t height = 0;
  std::int64_t width = 0;
};

// Every choice about a sample, for all the fields of one view.
struct Draw {
  static constexpr int kinds = 8;

  std::uint64_t key = 0;
  std::uint64_t own_key = 0;  // For what the dataset draws without augmentation: patch, steps and seed.
  int orientation = upright;
  bool warped = false;  // These two sum up the amounts below.
  bool jittered = false;
  std::uint8_t color_steps = 0;  // How many of `color` apply.
  std::uint16_t retry = 0;       // How often Avoid has had the crop and the warp drawn again.
  PerRole crop = {};             // Where the random crop starts in the padded picture.
  Patch patch = {};              // Without a cutter, the scene is the sample.
  Scenes::Start start = {};      // Of the scene, if the dataset is divided.
  Interval piece = {};           // What a packed row holds of a sample that was split. Empty for all of it.
  Window window = {};
  Warp warp = {};
  Lengths shift = {};  // Of a warp's centre along z, y and x, for Focus and Avoid.
  JitterOf<double> jitter = {};
  std::array<ColorStep, ColorStep::kinds> color = {};  // In their order.
  std::int64_t sample = 0;                             // These two are what it was drawn for.
  std::uint64_t epoch_key = 0;

  static std::uint64_t key_of(const Pick& pick, std::uint64_t epoch_key) {
    const std::uint64_t key = derive_key(epoch_key, pick.number);
    return pick.visit ? derive_key(key, *pick.visit) : key;
  }
  // Draws of one kind share recipes.
  int kind() const { return (warped ? 4 : 0) + (color_steps > 0 ? 2 : 0) + (jittered ? 1 : 0); }
  std::uint64_t noise_key(std::size_t output, std::int64_t channel) const {
    return derive_key(derive_key(key_for(Choice::noise), output), channel);
  }
  std::uint64_t key_for(Choice choice) const { return derive_key(key, static_cast<std::uint64_t>(choice)); }
  std::uint64_t own_key_for(Choice choice) const {
    return derive_key(own_key, static_cast<std::uint64_t>(choice));
  }
  // For the choices that a retry draws again.
  std::uint64_t retried_key_for(Choice choice) const {
    if (retry == 0) return key_for(choice);
    return derive_key(derive_key(key_for(Choice::retry), retry), static_cast<std::uint64_t>(choice));
  }
  // Equal ranges draw the same, and others independently.
  std::int64_t step(const StepRange& range) const {
    const std::uint64_t bits = derive_key(derive_key(own_key_for(Choice::step), range.low), range.high);
    return range.low + static_cast<std::int64_t>(bits % (range.high - range.low + 1));
  }
};

// What one view of a dataset's samples draws, under one augmentation.
struct DrawRule {
  Augment augment;
  PerRole slack = {};   // How much larger the padded picture is than the crop.
  PerRole padded = {};  // Its extents, where a window is drawn in it.
  const Cutter* cutter = nullptr;
  bool random = false;  // Whether anything uses the key.
  bool fixed = false;   // The dataset's own draws are those of seed 0 and epoch 0, on every visit.
  bool has_amounts = augment.warps() || augment.resizes() || augment.jitters() || augment.colors();

  // `epoch_key` stands for the seed and the epoch.
  Draw operator()(const Pick& pick, std::uint64_t epoch_key) const {
    Draw draw;
    draw.patch.scene = pick.sample;
    if (!random) return draw;
    draw.sample = pick.sample;
    draw.epoch_key = epoch_key;
    draw.key = Draw::key_of(pick, epoch_key);
    draw.orientation = orientation_of(augment, draw.key);
    draw_crop(draw, slack);
    epoch_key = own_epoch(epoch_key);
    draw.own_key = fixed ? derive_key(epoch_key, pick.sample) : draw.key;
    if (cutter != nullptr)
      draw.patch = cutter->patch(pick.sample, epoch_key, draw.own_key_for(Choice::patch));
    if (has_amounts) draw_amounts(draw, true);
    return draw;
  }
  // For a later view. It shares what the dataset has drawn with the `first`, and augments anew.
  Draw operator()(const Draw& first, int view) const;
  static void draw_crop(Draw& draw, const PerRole& room) {
    for (int role = 0; role < roles; ++role) {
      if (room[role] > 0)
        draw.crop[role] = static_cast<std::int64_t>(derive_key(draw.key, role) % (room[role] + 1));
    }
  }
  void draw_window(Draw& draw, const PerRole& picture) const;
  void draw_amounts(Draw& draw, bool warps) const;  // As its key and its retry have them.

  // The element that the draw's patch is centred on, if it is.
  std::optional<PerCut> focused(const Draw& draw) const {
    return cutter->focused(draw.sample, own_epoch(draw.epoch_key), draw.own_key_for(Choice::patch));
  }

  std::uint64_t own_epoch(std::uint64_t epoch_key) const {
    return fixed ? fastshard::epoch_key(0, 0, Purpose::augmentation) : epoch_key;
  }
};

}  // namespace fastshard
