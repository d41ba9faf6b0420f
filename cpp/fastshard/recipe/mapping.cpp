#include "fastshard/recipe/mapping.hpp"

#include <algorithm>
#include <cmath>

#include "fastshard/base/dtype.hpp"
#include "fastshard/base/portable_math.hpp"

namespace fastshard {
namespace {

Matrix diagonal(const std::array<double, 3>& entries) {
  return {{{entries[0], 0, 0}, {0, entries[1], 0}, {0, 0, entries[2]}}};
}

Matrix operator*(const Matrix& left, const Matrix& right) {
  Matrix product{};
  for (int row = 0; row < 3; ++row) {
    for (int column = 0; column < 3; ++column) {
      for (int k = 0; k < 3; ++k) product[row][column] += left[row][k] * right[k][column];
    }
  }
  return product;
}

Matrix symmetry(const Placement& placement) {
  Matrix matrix{};
  for (int axis = 0; axis < 3; ++axis)
    matrix[placement.transposed && axis > 0 ? 3 - axis : axis][axis] = placement.flipped[axis] ? -1 : 1;
  return matrix;
}

std::int64_t floor_of(double value) { return static_cast<std::int64_t>(std::floor(value)); }

}  // namespace

double snapped(double place) {
  return std::abs(place - std::round(place)) < 1e-7 ? std::round(place) : place;
}

Matrix rotation(const std::array<double, 3>& degrees) {
  Matrix all = diagonal({1, 1, 1});
  for (int axis = 0; axis < 3; ++axis) {
    if (degrees[axis] == 0) continue;
    const auto [sine, cosine] = sine_cosine_of_degrees(degrees[axis]);
    const int first = axis == 0 ? 1 : 0;
    const int second = axis == 2 ? 1 : 2;
    Matrix one = diagonal({1, 1, 1});
    one[first][first] = one[second][second] = cosine;
    one[first][second] = sine;
    one[second][first] = -sine;
    all = all * one;
  }
  return all;
}

Matrix inverse_of(const Matrix& matrix) {
  Matrix inverse{};
  for (int row = 0; row < 3; ++row) {
    for (int column = 0; column < 3; ++column) {
      const auto at = [&](int down, int right) { return matrix[(column + down) % 3][(row + right) % 3]; };
      inverse[row][column] = at(1, 1) * at(2, 2) - at(1, 2) * at(2, 1);
    }
  }
  const double determinant =
      matrix[0][0] * inverse[0][0] + matrix[0][1] * inverse[1][0] + matrix[0][2] * inverse[2][0];
  for (auto& row : inverse) {
    for (double& entry : row) entry /= determinant;
  }
  return inverse;
}

double proportion(double length, double unit) {
  const double ratio = length / unit;
  return std::abs(ratio - 1) < 1e-4 ? 1 : ratio;
}

std::int64_t padded_index(std::int64_t index, std::int64_t extent, PadMode mode) {
  if (index >= 0 && index < extent) return index;
  if (mode == PadMode::constant || extent == 0) return -1;
  if (mode == PadMode::edge || extent == 1) return index < 0 ? 0 : extent - 1;
  const std::int64_t period = 2 * (extent - 1);
  const std::int64_t phase = std::abs(index) % period;
  return phase < extent ? phase : period - phase;
}

Mapping::Mapping(const Placement& placement)
    : size(placement.size), separable(!placement.warps()), regridding(placement.regridding) {
  Lengths steps{};
  std::array<double, 3> shrink{};
  std::array<double, 3> zoom{};
  for (int axis = 0; axis < 3; ++axis) {
    const std::int64_t extent = placement.extent[axis];
    const std::int64_t resized = placement.resized[axis];
    const std::int64_t offset = placement.offset[axis];
    const std::int64_t window = placement.window[axis];
    Regridding& grid = regridding[axis];
    const auto stored = [&](double place) {
      const double own = place * extent / resized + placement.origin[axis];
      return grid.step == 1 ? own + grid.start : snapped(own * grid.step + grid.start);
    };
    shrink[axis] = static_cast<double>(extent) / resized;
    zoom[axis] = static_cast<double>(window) / size[axis];
    if (placement.scaled[axis]) zoom[axis] *= placement.warp.scale;
    centre[axis] = stored(offset + window / 2.0) - 0.5 + placement.shift[axis] * grid.step;
    const bool cut_first = window != size[axis];
    edges.first[axis] = floor_of(stored(cut_first ? offset : 0));
    edges.end[axis] = -floor_of(-stored(cut_first ? offset + window : resized));
    if (grid.extent > 0) std::tie(edges.first[axis], edges.end[axis]) = std::pair(0, grid.extent);
    grid.is_sharp = grid.is_sharp && shrink[axis] * zoom[axis] < 1 + 1e-9;
    steps[axis] = shrink[axis] * grid.step;
  }
  if (placement.transposed) std::swap(size[1], size[2]);
  Matrix turned = rotation(placement.warp.degrees);
  turn = turned * symmetry(placement);
  for (int axis = 0; axis < 3; ++axis) {  // From space to the indices of the resized picture.
    for (int along = 0; along < 3; ++along)
      turned[axis][along] *=
          proportion(placement.spacing[along] * shrink[along], placement.spacing[axis] * shrink[axis]);
  }
  matrix = diagonal(steps) * turned * diagonal(zoom) * symmetry(placement);
  flat = std::abs(matrix[0][0]) == 1 && matrix[0][1] == 0 && matrix[0][2] == 0 && matrix[1][0] == 0 &&
         matrix[2][0] == 0 && start(0) == std::floor(start(0));
}

double Mapping::start(int axis) const {
  double place = centre[axis];
  for (int along = 0; along < 3; ++along) place -= matrix[axis][along] * (size[along] - 1) / 2;
  return place;
}

int Mapping::steepest(int axis) const {
  const Lengths& slopes = matrix[axis];
  return static_cast<int>(std::ranges::max_element(slopes, {}, [](double x) { return std::abs(x); }) -
                          slopes.begin());
}

// The centre joins the steepest term, so that a resize is rounded only once.
void Mapping::tabulate(int axis, int along, std::vector<std::int64_t>& terms) const {
  const double start = along == steepest(axis) ? centre[axis] : 0;
  const double slope = matrix[axis][along];
  const std::int64_t count = size[along];
  terms.resize(count);
  const bool holds = along == steepest(axis) && regridding[axis].extent > 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const double place = slope * (i - (count - 1) / 2.0) + start;
    terms[i] = floor_of((holds ? held(axis, place) : place) * (1 << coordinate_bits) + 0.5);
  }
}

Bounds Mapping::reach(Resample resample) const {
  constexpr double rounding = 0x1p-13;  // More than fixed point loses.
  const bool filtered = separable && resample == Resample::linear;
  Bounds bounds;
  for (int axis = 0; axis < 3; ++axis) {
    double half = 0;
    double step = 0;
    for (int along = 0; along < 3; ++along) {
      half += std::abs(matrix[axis][along]) * (size[along] - 1) / 2;
      step += std::abs(matrix[axis][along]);
    }
    const double low = held(axis, centre[axis] - half);
    const double high = held(axis, centre[axis] + half);
    std::int64_t& first = bounds.first[axis];
    std::int64_t& end = bounds.end[axis];
    if (axis == 0 && flat) {
      first = floor_of(low);
      end = floor_of(high) + 1;
    } else if (filtered) {
      first = floor_of(low - radius(axis, step) - rounding) + 1;
      end = floor_of(high + radius(axis, step) + rounding) + 1;
      if (low + 0.5 >= edges.first[axis]) first = std::max(first, edges.first[axis]);
      if (high + 0.5 < edges.end[axis]) end = std::min(end, edges.end[axis]);
    } else {
      first = floor_of(low - rounding);
      end = floor_of(high + rounding) + (separable ? 3 : 2);  // Stopping at an edge can move a tap up.
    }
  }
  return bounds;
}

}  // namespace fastshard
