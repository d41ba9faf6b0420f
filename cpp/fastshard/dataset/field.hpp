#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "fastshard/dataset/transforms.hpp"
#include "fastshard/format/array_info.hpp"
#include "fastshard/picture/picture.hpp"

namespace fastshard {

// Steps of a window, of which each sample draws one. Both ends are included.
struct StepRange {
  std::int64_t low = 0;
  std::int64_t high = 0;

  bool operator==(const StepRange&) const = default;
};

// Entries to take from an axis. Negative numbers count from its end.
struct Selection {
  struct Slice {  // As Python's.
    std::optional<std::int64_t> start = {};
    std::optional<std::int64_t> stop = {};
    std::int64_t step = 1;

    bool operator==(const Slice&) const = default;
  };

  std::vector<std::int64_t> indices = {};
  bool drop_axis = false;                        // With exactly one index.
  std::optional<Slice> slice = {};               // In place of `indices`.
  std::optional<std::int64_t> mask_length = {};  // If the indices come from a mask, which must fit the axis.
  std::optional<StepRange> drawn = {};  // In place of all these, and only for steps. It drops the axis.

  bool operator==(const Selection&) const = default;
};

// A volume's size has a depth, and a signal's only a width.
struct Size {
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::int64_t depth = 0;

  bool operator==(const Size&) const = default;
};

// Two stored channels that are components along increasing row and column.
struct VectorChannels {
  std::int64_t y = 0;
  std::int64_t x = 0;
  bool y_up = false;
  // Two arrays of a stack, in place of `y` and `x`. Their channels pair up in order.
  std::string y_array = {};
  std::string x_array = {};
  bool pixels = false;  // It is measured in pixels, as optical flow is, and so stretches with the picture.
  // A tensor of rank 2 is two pairs: its components yy and xx, and yx and xy, which may be one channel.
  // A vector's component along D is a pair of its own, which names its channel twice.
  enum class Kind : std::uint8_t { vector, diagonal, off_diagonal, depth };
  Kind kind = Kind::vector;

  bool names_arrays() const { return !y_array.empty() || !x_array.empty(); }
};

// What lies outside a scene.
struct Padding {
  using Mode = PadMode;
  Mode mode = Mode::constant;
  double value = 0;    // In stored units.
  bool blank = false;  // The field's `blank`, in place of those two.
};

// One number for all output channels, or one for each.
struct PerChannel {
  PerChannel() = default;
  PerChannel(double all) : values{all} {}
  PerChannel(std::vector<double> each) : values(std::move(each)) {}
  operator double() const { return values.at(0); }

  std::vector<double> values;
};

// Each end has no number, one, or one per output channel.
struct Clip {
  std::vector<double> low = {};
  std::vector<double> high = {};
};

// One file's, each as long as the field's own.
struct FileFigures {
  std::vector<double> mean = {};
  std::vector<double> std = {};
};

inline constexpr int max_views = 256;

using Selections = std::map<char, Selection>;  // By an axis's letter.
using Remap = std::map<std::int64_t, std::int64_t>;

// What a field can say of a sample, in place of stored data.
// Those from `shape` on describe the first field that reads their `array`, and `positions` one of its
// `steps`.
enum class Info : std::uint8_t {
  none,
  index,
  place,
  matrix,
  source,
  seed,
  step,
  folder,
  shape,
  valid,
  offsets,
  longest,
  positions
};

// Each OPTION(type, name, default) is a member of Field, and is read from Python's attribute of that name.
// They stand in the order in which they apply.
#define FASTSHARD_FIELD_OPTIONS(OPTION)                                                       \
  OPTION(std::string, array, {})                     /* May be empty if there is only one. */ \
  OPTION(picture::Mode, mode, picture::Mode::stored) /* These two for pictures. */            \
  OPTION(std::optional<Size>, draft, {})                                                      \
  OPTION(std::optional<Selection>, channels, {})                                              \
  OPTION(std::optional<Selection>, steps, {})                                                 \
  OPTION(Selections, take, {})                                                                \
  OPTION(std::optional<Size>, crop, {})                                                       \
  OPTION(std::optional<Size>, resize, {})                                                     \
  OPTION(std::optional<Resample>, resample, {})                                               \
  OPTION(Padding, pad, {})                                                                    \
  OPTION(int, view, 0) /* Fields of one view share a draw. */                                 \
  OPTION(bool, augment, true)                                                                 \
  OPTION(std::vector<VectorChannels>, vectors, {})                                            \
  OPTION(std::vector<double>, nodata, {})                                                     \
  OPTION(std::optional<PerChannel>, fill_nan, {})                                             \
  OPTION(Remap, remap, {})                                                                    \
  OPTION(Log, log, Log::none)                                                                 \
  OPTION(std::optional<Clip>, clip, {})                                                       \
  OPTION(std::vector<double>, mean, {}) /* None, one, or one per output channel. */           \
  OPTION(std::vector<double>, std, {})                                                        \
  OPTION(bool, jitter, false)                                                                 \
  OPTION(std::optional<DType>, dtype, {})                                                     \
  OPTION(std::string, to_layout, {})                                                          \
  OPTION(std::optional<double>, first, {}) /* These two in the output's units. */             \
  OPTION(double, blank, 0)

#define FASTSHARD_DECLARE_OPTION(Type, name, value) Type name = value;  // NOLINT(bugprone-macro-parentheses)

// One output tensor.
struct Field {
  FASTSHARD_FIELD_OPTIONS(FASTSHARD_DECLARE_OPTION)
  Info info = Info::none;                // With it, only `array`, `steps` and `view` apply.
  std::vector<std::string> arrays = {};  // In place of `array`: several, stacked along C.
  bool is_static =
      false;  // The array has no sample axis. There is one for the dataset, or one for each file.
  // Gives each token's position, from 0 again after each such token. Only `array` and `steps` apply.
  std::optional<std::int64_t> positions_after = {};
  // Takes its place under an augmentation that warps, so that no missing value is blended. It has its type.
  std::shared_ptr<const Field> blended = {};
  // In place of `crop`: a central square of this share of each sample's shorter side.
  std::optional<double> crop_share = {};
  // In place of `mean` and `std`, which must be the first file's: those of each file that has rows.
  std::shared_ptr<const std::vector<FileFigures>> figures = {};
  bool has_loose_tensor = false;  // Its channels hold components of a tensor that `vectors` does not name.
};

struct TensorType {
  DType dtype = DType::int64;
  Shape shape;                // The largest.
  std::uint64_t varying = 0;  // A bit for each axis along which each sample has its own extent,
  std::uint64_t open = 0;     // and for each along which it may be padded or joined.

  std::int64_t bytes() const { return element_count(shape) * size_of(dtype); }
  bool varies(std::size_t axis) const { return (varying >> axis & 1) != 0; }
  // Whether samples of both can go into one batch.
  bool goes_with(const TensorType& other) const {
    bool alike = dtype == other.dtype && shape.size() == other.shape.size();
    for (std::size_t axis = 0; alike && axis < shape.size(); ++axis)
      alike = shape[axis] == other.shape[axis] ||
              ((varying | open | other.varying | other.open) >> axis & 1) != 0;
    return alike;
  }
  bool operator==(const TensorType&) const = default;
};

}  // namespace fastshard
