#pragma once

#include "fastshard/dataset/field.hpp"
#include "fastshard/dataset/scenes.hpp"

namespace fastshard {

class Space;

// The extent of a picture before the random crop, and the padding on each side of it.
struct RandomCrop {
  std::int64_t extent = 0;
  std::int64_t pad = 0;
  Ratio ratio = {};       // The picture's pixels for each that the crop counts in.
  std::int64_t unit = 1;  // How many of those a drawn offset counts.

  std::int64_t start(std::int64_t drawn) const { return ratio.of(drawn * unit) - pad; }
  bool operator==(const RandomCrop&) const = default;
};

// An axis of the output, and which stored entries it shows.
struct Axis {
  char name = '?';
  int stored = 0;  // Its place in a segment's shape, where 0 is the window.
  std::int64_t extent = 1;
  int cut = -1;                            // Its place among the axes that patches cut.
  std::int64_t start = 0;                  // In the row or the patch.
  std::vector<std::int64_t> indices = {};  // Stored indices, in place of start, start + 1, ...
  bool dropped = false;                    // Of extent 1, and absent from the output's shape.
  int role = -1;                           // In the augmentation.
  std::optional<RandomCrop> random_crop = {};
  std::optional<Interval> taken = {};  // The stored indices that count as the scene, if not all do.
  std::optional<std::int64_t> resized_from = {};
  int grid = -1;                        // Its place among z, y and x, if the field is resampled along it.
  double coarseness = 1;                // A stored pixel's length, in those of the field's Space.
  std::optional<Varying> varying = {};  // The numbers above are then those of the longest sample.
  bool slides = false;  // A window that may stick out of its sequence. `start` is the least of any `indices`.
  std::optional<StepRange> drawn = {};  // Of such a window.
  OnGrid on_grid = {};                  // All these numbers are in its own pixels.

  // The same numbers for one sample.
  struct Sized {
    Interval stored;
    std::int64_t picture_extent;
    std::int64_t extent;
  };
  // `whole` gives the sample's extent along a stored axis. It is not asked if this one does not vary.
  template <class Whole>
  Varying::Wholes wholes(const Whole& whole) const {
    if (!varying) return {0};
    return {whole(stored), varying->square ? whole(varying->square->stored) : 0};
  }
  Varying::Wholes wholes_in(const Box& box, std::int64_t scene) const {
    if (on_grid.is_resampled) return {on_grid.extent(scene)};
    return wholes([&](int axis) { return box.whole(axis); });
  }
  Varying::Wholes wholes_in(const Scenes& scenes, const Array& array, std::int64_t scene) const {
    if (on_grid.is_resampled) return {on_grid.extent(scene)};
    return wholes([&](int axis) { return scenes.whole(array, scene, axis); });
  }
  Sized sized(Varying::Wholes whole) const {
    if (!varying) return {{start, stored_extent()}, picture_extent(), extent};
    const Interval own = varying->picture(whole);
    if (resized_from) return {own, picture_extent(), extent};
    if (varying->random_crop == 0) return {own, own.extent, own.extent};
    return {
        own, own.extent,
        varying->rescaled ? varying->random_crop : std::min(varying->random_crop, own.extent + 2 * pad())};
  }
  void size_for(Varying::Wholes whole);  // Sets them, if it varies.
  // Whether a batch may be padded or joined along it: the output's extent differs, or may well in other data.
  bool is_open() const;
  Axis spanned() const;  // With all entries from the least of a sliding window's to the last.

  // Before the random crop: after the field's resize, and in stored pixels.
  std::int64_t picture_extent() const { return random_crop ? random_crop->extent : extent; }
  std::int64_t stored_extent() const { return resized_from.value_or(picture_extent()); }
  std::int64_t pad() const { return random_crop ? random_crop->pad : 0; }
  std::int64_t padded_extent() const { return picture_extent() + 2 * pad(); }
  double shrink() const {
    return static_cast<double>(stored_extent()) / static_cast<double>(picture_extent());
  }
  bool moves() const { return cut >= 0 || random_crop || varying || slides; }
  std::int64_t stored_index(std::int64_t entry) const {
    return indices.empty() ? start + entry : indices[entry];
  }
  bool operator==(const Axis&) const = default;
};

// A field, checked against its array.
struct FieldLayout {
  FieldLayout(const Field& field, const Array& array, const RowAxes& row, const Steps& steps,
              std::string label);

  Axis* find(char name);
  const Axis* find(char name) const;
  bool is_picture() const { return find('H') != nullptr && find('W') != nullptr; }
  bool varies() const {
    return std::ranges::any_of(axes, [](const Axis& axis) { return axis.varying.has_value(); });
  }
  // A signal's axis is a whole sequence's, or else the last of its row other than C.
  Axis* signal_axis();
  // The axis D, or else the last of the row other than C, H and W.
  Axis* depth_axis();
  // Refuses if the field cannot be resampled along it.
  void add_to_grid(Axis& axis, int place);
  bool is_augmented() const;
  bool lies_between_pixels() const;          // Its place on the scenes' grid makes it interpolate.
  std::vector<const Array*> arrays() const;  // Its own, or those that it stacks.
  Size picture() const { return {find('H')->extent, find('W')->extent}; }
  // D, H, W and those that are cut, or else a signal's. In stored order.
  std::vector<const Axis*> spatial_axes() const;
  TensorType type() const;
  std::string axis_names() const;  // Of the output.

  std::string label;  // How messages name it.
  const Array* array;
  Shape row_shape;  // Of a patch if there are patches, and else the largest.
  bool layout_certain;
  int view;
  bool augment;
  DType stored;
  DType output = DType::float32;
  Padding pad;
  std::vector<Axis> axes;        // In output order.
  std::vector<Scaling> scaling;  // One, or one per entry of the axis C.
  ValueRules rules;
  std::vector<VectorChannels> vectors;
  Resample resample = Resample::nearest;
  bool resized = false;  // Whatever it draws.
  bool jitter;
  std::optional<std::pair<double, double>> black_and_white;  // Set if it takes the augmentation's Color.
  const Stack* stack;                                        // Null unless `array` stands for several.
  bool is_static;
  std::optional<StepRange> drawn_steps;  // The window's axis then shows the lowest.
  std::optional<std::int64_t> positions_after;
  std::optional<double> first;
  double blank;
  std::shared_ptr<const std::vector<FileFigures>> figures;  // If `scaling` differs from file to file.
  bool has_loose_tensor;
  std::shared_ptr<const Space> space;  // Null unless it is rotated.
};

}  // namespace fastshard
