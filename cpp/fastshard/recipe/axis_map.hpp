#pragma once

#include <algorithm>

#include "fastshard/recipe/draw.hpp"

namespace fastshard {

// Which stored index each entry of an output's axis shows in one sample: the one place where patch, crops,
// orientation and padding meet. Axes that are resampled have a Mapping instead.
struct AxisMap {
  // Upright. Without a `box`, an axis that varies is as in the longest sample.
  AxisMap(const Axis& axis, const Draw& draw, const Box* box = nullptr)
      : stored(axis.stored),
        extent(axis.extent),
        indices(axis.indices),
        picture{axis.start + (axis.cut >= 0 ? axis.on_grid.ratio.of(draw.patch.origin[axis.cut]) : 0),
                axis.picture_extent()},
        crop(axis.random_crop ? axis.random_crop->start(draw.crop[axis.role]) : 0) {
    if (axis.slides) {
      slid = draw.start.step + (axis.drawn ? draw.step(*axis.drawn) - axis.drawn->low : 0);
      picture.start += slid;
    }
    if (!axis.varying || box == nullptr) return;
    const Axis::Sized own = axis.sized(axis.wholes_in(*box, draw.patch.scene));
    const bool split = draw.piece.extent > 0 && !axis.dropped;
    picture = {own.stored.start, own.picture_extent};
    extent = split ? draw.piece.extent : own.extent;
    crop += split ? draw.piece.start : 0;
  }
  // For one of a field's `axes`, in the draw's orientation.
  static AxisMap oriented(std::span<const Axis> axes, const Axis& output, const Draw& draw,
                          const Box* box = nullptr) {
    const bool turned =
        (draw.orientation & transposed) != 0 && (output.role == along_height || output.role == along_width);
    AxisMap map(
        turned ? *std::ranges::find(axes, along_height + along_width - output.role, &Axis::role) : output,
        draw, box);
    if (turned) map.extent = output.extent;
    map.flipped = is_flipped(draw.orientation, output.role);
    return map;
  }

  // As if picture and scene went on for ever.
  std::int64_t unpadded(std::int64_t entry) const {
    if (flipped) entry = extent - 1 - entry;
    return indices.empty() ? picture.start + crop + entry : indices[entry] + slid;
  }
  // In a scene of that extent; -1 for constant padding. The picture is padded first, and then the scene.
  std::int64_t at(std::int64_t entry, std::int64_t scene, PadMode mode) const {
    if (!indices.empty()) return padded_index(unpadded(entry), scene, mode);
    const std::int64_t index = padded_index(unpadded(entry) - picture.start, picture.extent, mode);
    return index < 0 ? -1 : padded_index(picture.start + index, scene, mode);
  }
  bool overhangs(std::int64_t scene) const {
    return crop < 0 || crop + extent > picture.extent || picture.start + crop < 0 ||
           picture.start + crop + extent > scene;
  }

  int stored;  // The axis that it runs along.
  std::int64_t extent;
  bool flipped = false;
  std::span<const std::int64_t> indices;  // In place of the next two.
  Interval picture;                       // In the scene: the patch, after the field's own crop.
  std::int64_t crop;                      // Where the entries start in the picture.
  std::int64_t slid = 0;                  // Where a sliding window starts in its sequence.
};

// An axis of an output, and where its entries lie in memory.
struct StridedAxis {
  char name = '?';
  std::int64_t extent = 1;
  std::int64_t stride = 0;            // In bytes.
  std::vector<std::int64_t> indices;  // Multiples of the stride; empty for 0, 1, 2, ...

  std::int64_t offset(std::int64_t entry) const {
    return stride * (indices.empty() ? entry : indices[entry]);
  }
};

}  // namespace fastshard
