// Where each element of an output lies in its scene. Index i is the centre of pixel i.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

#include "fastshard/dataset/transforms.hpp"

namespace fastshard {

using Triple = std::array<std::int64_t, 3>;  // Along z, y and x. An absent axis has extent 1.
using Lengths = std::array<double, 3>;
using Matrix = std::array<Lengths, 3>;

// About z, y and x, each in the sense of np.rot90 on the other two.
Matrix rotation(const std::array<double, 3>& degrees);
Matrix inverse_of(const Matrix& matrix);
// The ratio of two lengths, and exactly 1 if they differ by no more than a file's header may round them.
double proportion(double length, double unit);

// A whole number, if it misses one only by a rounding error.
double snapped(double place);

// The stored index that stands for `index`, or -1 for the constant.
std::int64_t padded_index(std::int64_t index, std::int64_t extent, PadMode mode);

struct Warp {
  std::array<double, 3> degrees{};
  double scale = 1;

  bool operator==(const Warp&) const = default;
};

// From the pixels that a field is planned in to those of its scene: place p is start + step p, counting
// edges.
struct Regridding {
  double step = 1;
  double start = 0;
  // Where they do not coincide: the part of the scene that the grid covers. It may be a little more than the
  // scene's `extent`, and there shows the outermost pixels.
  double low = 0;
  double high = 0;
  std::int64_t extent = 0;  // 0 where they do.
  bool is_sharp = false;    // The step is not antialiased.
};

// The steps from a scene to an output, in order.
struct Placement {
  Triple origin{};  // Of the picture: a patch or a whole row, after the field's own crop.
  Triple extent{1, 1, 1};
  Triple resized{1, 1, 1};
  Triple offset{};  // Of a window in the resized picture.
  Triple window{1, 1, 1};
  Warp warp{};                   // About the window's centre.
  Lengths spacing{1, 1, 1};      // Of the scene. The warp's rotation is rigid in these units.
  Lengths shift{};               // Of that centre, in the scene.
  std::array<bool, 3> scaled{};  // The axes that its scale applies to.
  Triple size{1, 1, 1};          // What the window is resized to.
  bool transposed = false;
  std::array<bool, 3> flipped{};
  std::array<Regridding, 3> regridding{};  // Comes before all the others.

  bool warps() const { return warp != Warp{}; }
};

// From `first` up to, but without, `end`.
struct Bounds {
  Triple first{};
  Triple end{};
};

// Output o reads at matrix (o - (size - 1) / 2) + centre.
struct Mapping {
  explicit Mapping(const Placement& placement);

  // Every element that is read, some of them with weight 0. It may overhang the scene.
  Bounds reach(Resample resample) const;
  // Where output 0 reads.
  double start(int axis) const;
  // For each index along an output axis, its term of a coordinate in fixed point. Three add up to that.
  void tabulate(int axis, int along, std::vector<std::int64_t>& terms) const;
  // Without a warp: where a coordinate reads, which differs at the ends of a regridded axis, and how far
  // around.
  double held(int axis, double place) const {
    const Regridding& own = regridding[axis];
    if (own.extent == 0 || !separable) return place;
    const auto extent = static_cast<double>(own.extent);
    if (place + 0.5 < own.low) return std::min(place, -1.0);
    return place + 0.5 < own.high ? std::clamp(place, 0.0, extent - 1) : std::max(place, extent);
  }
  double radius(int axis, double step) const {
    return regridding[axis].is_sharp ? 1 : std::max(std::abs(step), 1.0);
  }
  int steepest(int axis) const;  // The output axis along which a coordinate changes most.

  Triple size;
  Matrix matrix{};
  Matrix turn{};  // The same in space, and without scaling. Its transpose turns vectors.
  std::array<double, 3> centre{};
  bool flat = false;  // Each slice of the output comes from one stored slice.
  // Without a warp, axes are filtered one by one, and taps stop at the `edges` of what is resized.
  bool separable;
  Bounds edges;
  std::array<Regridding, 3> regridding;
};

}  // namespace fastshard
