// What the host writes and the kernels read. This folder is C++17 without a standard library: NVRTC compiles
// it for the GPU, and the tests' driver for the host. No kernel has a barrier or an atomic operation.
#pragma once

#include <cstdint>

#include "fastshard/dataset/color_step.hpp"

// Each makes one item of an entry.
#define FASTSHARD_CUDA_KERNELS(each)                                                                       \
  each(move) each(tabulate) each(resize) each(warp) each(blank_outside) each(sum_greys) each(total_greys)  \
      each(recolor) each(add_noise) each(blur) each(brighten) each(find_origin) each(sum_blocks)           \
          each(sum_lanes) each(total_lanes) each(change_contrast) each(raise_shares) each(restore_moments) \
              each(find_tokens) each(count_positions)

namespace fastshard::cuda {

using Bits = std::uint64_t;  // An element of any type, in the low bytes.

// A space and an offset in it, since tasks are written before the spaces have their places.
using Address = std::uint64_t;
enum class Space : std::uint8_t { none, absolute, parcel, scratch, resident, output };
constexpr int offset_bits = 60;

constexpr Address address_in(Space space, std::uint64_t offset) {
  return static_cast<Address>(space) << offset_bits | offset;
}

struct Entry {
  Address task;
  Address from;
  Address to;
  std::uint32_t items;
  std::uint32_t number;  // What it means depends on the kernel.
};

// The one argument of every kernel.
struct Launch {
  std::uint64_t parcel;
  std::uint64_t scratch;
  std::uint64_t resident;
  std::uint64_t output;
  Address entries;
  std::uint32_t count;
  std::uint32_t lane_bits;  // An entry has 2^lane_bits threads.
};
constexpr std::uint32_t block_threads = 256;

struct Type {
  enum class Family : std::uint8_t { boolean, unsigned_whole, signed_whole, brain, real };

  Family family;
  std::uint8_t size;
};

// A Values::Op. Its channels, its nodata and the sorted pairs of its remap follow it, and then the next.
struct alignas(8) Op {
  enum class Kind : std::uint8_t { wrap, round, negate, scale, saturate, map_labels };
  enum class Log : std::uint8_t { none, natural, db, symmetric };
  // In the type that the op works in. To negate, `scale` is 1 or -1, and `low` says whether it saturates.
  struct Channel {
    Bits mean;
    Bits scale;
    Bits fill;
    Bits low;
    Bits high;
  };

  Kind kind;
  Type from;
  Type to;
  Log log;
  bool in_double;
  bool is_last;
  std::uint32_t channels;
  std::uint32_t nodata;
  std::uint32_t remaps;
};

constexpr std::int64_t outside = -0x7FFFFFFFFFFFFFFF;  // In place of an offset, for constant padding.

// One axis of a Move.
struct Walk {
  std::int64_t from;  // Strides, in bytes.
  std::int64_t to;
  std::uint32_t extent;
  std::uint32_t first;  // The other entries are blank. The source's address is that of this one.
  std::uint32_t end;
  std::uint32_t table;  // If not 0, the bytes from the Move to an offset for each entry, in place of `from`.
};

// Its walks follow it. An item is a run along the last.
struct Move {
  static constexpr std::uint32_t run = 4;

  Address values;  // The first Op, or none.
  Bits blank;
  std::uint8_t rank;
  std::uint8_t from_size;
  std::uint8_t to_size;
  std::uint8_t channel_walk;  // Beyond the rank if values are alike in all channels.
  std::uint8_t ops_before_blank;
  bool only_blanks;  // The other elements stay as they are.
};

// Its planes follow it, and then its nodata as doubles. An item is one place of the output, in all planes.
struct Resampling {
  enum class How : std::uint8_t { linear, nearest, vote };
  enum class Padding : std::uint8_t { constant, edge, reflect };
  // One of z, y and x. The first members are a Mapping's.
  struct Side {
    double slopes[3];
    double centre;
    double start;
    double radius;  // Of a resize.
    // Those of a Regridding, if that holds coordinates. Else the extent is 0.
    double held_low;
    double held_high;
    double held_extent;
    std::int64_t first_edge;
    std::int64_t end_edge;
    std::int64_t scene;
    std::int64_t box_first;  // In the scene.
    std::int64_t box_extent;
    std::int64_t stride;
    std::int64_t table;  // Its offset among the tables.
    std::uint32_t size;  // Of the output.
    std::uint32_t taps;  // The most that one output has in a resize.
    std::uint32_t steepest;
  };
  struct Plane {
    std::int64_t offset;
    std::int64_t partner_offset;
    Bits pad;  // In the working type.
    float own;
    float partner;
    float fill;
    std::uint32_t channel;
    bool is_padding;  // Of any mode.
  };
  // For each index along an output axis, a resize has a count in `index`, and then its taps.
  struct Tap {
    std::int32_t index;  // In the box, or -1.
    float weight;
  };

  Side sides[3];
  Address tables;
  Address values;
  Bits blank;
  std::uint32_t planes;
  std::uint32_t nodata;
  Type stored;
  Type working;
  std::uint8_t to_size;
  How how;
  Padding padding;
  bool fills;
  bool flat;
  bool separable;
};

struct GreySum {
  std::int64_t units;
  std::int64_t pixels;
};

// An entry is a frame. `from` is its red plane, and `to` has a GreySum for all of it and then for each part.
struct Coloring {
  ColorStep steps[ColorStep::kinds];
  std::int64_t channel_pitch;  // In elements.
  std::uint32_t count;
  std::uint32_t pixels;
  std::uint32_t parts;
  float mean[3];
  float scale[3];
};

// Of finite values, about an origin. Sums are taken in the host's order: in 16 lanes, in float32 within a
// block, and then in double.
template <class Real>
struct Sums {
  Real sum;
  Real squares;
  float lowest;
  float highest;
  std::uint32_t count;
};
struct Summary {
  static constexpr std::uint32_t lanes = 16;
  static constexpr std::uint32_t block = 1024;
  static constexpr std::uint32_t raised_blocks = 4;  // The second summary adds its lanes up after so many.

  double deviation;
  float origin;
  float mean;
  float lowest;
  float highest;
  float factor;  // Of the second: the first's deviation over its own.
};

// An entry is a channel. A noise key for each follows it, and then the weights of the blur. To summarise,
// `to` has two Summaries, of which `number` chooses one, and then the lanes' and the blocks' Sums.
struct alignas(8) Jittering {
  std::uint32_t channels;
  std::uint32_t count;  // Of a channel's values.
  std::uint32_t size[3];
  std::uint32_t radius;
  float noise;
  float brightness;
  float contrast;
  float gamma;

  constexpr std::uint32_t blocks() const { return (count + Summary::block - 1) / Summary::block; }
  constexpr std::uint32_t blocks_in_stretch(std::uint32_t summary) const {
    return summary == 0 ? blocks() : Summary::raised_blocks;
  }
  constexpr std::uint32_t stretches(std::uint32_t summary) const {
    return (blocks() + blocks_in_stretch(summary) - 1) / blocks_in_stretch(summary);
  }
};

// An item is a stretch of tokens. `to` has the place after each stretch's last such token, or 0.
struct Counting {
  static constexpr std::uint32_t stretch = 64;

  std::int64_t token;
  std::uint32_t count;
};

}  // namespace fastshard::cuda
