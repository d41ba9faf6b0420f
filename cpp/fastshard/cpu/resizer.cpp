#include "fastshard/cpu/resizer.hpp"

#include <algorithm>
#include <cmath>

namespace fastshard {
namespace {

constexpr std::int64_t output_rows_ahead = 4;

// Plain x86-64 has no instruction for std::floor.
std::int64_t rounded_down(double value) {
  const auto whole = static_cast<std::int64_t>(value);
  return whole - (value < static_cast<double>(whole) ? 1 : 0);
}

}  // namespace

// Unless taps are `counted`, each output has the same number, some of weight 0.
void Resizer::Filter::prepare(const Mapping& mapping, int axis, bool counted) {
  const int along = axis > 0 && mapping.matrix[axis][axis] == 0 ? 3 - axis : axis;
  const double step = mapping.matrix[axis][along];
  const double radius = mapping.radius(axis, step);
  const std::int64_t low_edge = mapping.edges.first[axis];
  const std::int64_t high_edge = mapping.edges.end[axis];
  size = mapping.size[along];
  const auto place_of = [&](std::int64_t i) {
    return mapping.held(axis, mapping.centre[axis] + step * (i - (size - 1) / 2.0));
  };
  const auto taps_at = [&](double place) {
    const double reach = radius * (1 - 0x1p-24);  // Leaves out taps whose weight is only a rounding error.
    std::int64_t from = -rounded_down(reach - place);
    std::int64_t to = rounded_down(place + reach) + 1;
    for (const std::int64_t edge : {low_edge, high_edge}) {
      if (place + 0.5 >= edge) from = std::max(from, edge);
      if (place + 0.5 < edge) to = std::min(to, edge);
    }
    return std::pair{from, to};
  };
  begin = taps_at(place_of(step > 0 ? 0 : size - 1)).first;
  end = taps_at(place_of(step > 0 ? size - 1 : 0)).second;
  first.assign(round_up(size, resample_lanes), 0);
  counts.assign(first.size(), 1);
  for (std::int64_t i = 0; i < size; ++i) {
    const auto [from, to] = taps_at(place_of(i));
    first[i] = static_cast<std::int32_t>(from - begin);
    counts[i] = static_cast<std::int32_t>(to - from);
  }
  taps = std::ranges::max(counts);
  weights.assign(first.size() * taps, 0);
  for (std::int64_t i = 0; i < size; ++i) {
    const double distance = begin + first[i] - place_of(i);
    const auto weight = [&](std::int64_t tap) { return radius - std::abs(distance + tap); };
    double total = 0;
    for (std::int64_t tap = 0; tap < counts[i]; ++tap) total += weight(tap);
    const std::int64_t shift = counted ? 0 : std::max<std::int64_t>(0, first[i] + taps - (end - begin));
    const double share = 1 / total;
    for (std::int64_t tap = 0; tap < counts[i]; ++tap)
      weights[i * taps + shift + tap] = counts[i] == 1 ? 1 : static_cast<float>(weight(tap) * share);
    first[i] -= static_cast<std::int32_t>(shift);
  }
}

void Resizer::prepare(const Mapping& mapping, const SourcePlanes& source, const ResampleKernels& kernels) {
  source_ = source;
  reader_.prepare(source, DType::float32, kernels);
  kernels_ = &kernels;
  transposed_ = mapping.matrix[2][2] == 0;
  finite_ = is_integral(source.type) && !source.fills && std::isfinite(static_cast<float>(source.pad));
  Bounds reach;
  for (int axis = 0; axis < 3; ++axis) {
    filters_[axis].prepare(mapping, axis, axis < 2 || !finite_);
    reach.first[axis] = filters_[axis].begin;
    reach.end[axis] = filters_[axis].end;
  }
  in_place_ = source.holds(reach) && !source.fills ? kernels.blend(source.type) : nullptr;
  band_rows_ = transposed_ ? filters_[1].size : resample_lanes;
  bands_per_slice_ = (filters_[1].size - 1) / band_rows_ + 1;
  tap_rows_.resize(filters_[0].taps * filters_[1].taps);
  tap_weights_.resize(tap_rows_.size());
  row_filter_ = {};
  if (kernels.wide != nullptr && !transposed_) prepare_row_filter();
}

// The lanes beyond the last output repeat it.
void Resizer::prepare_row_filter() {
  constexpr std::int64_t lanes = RowFilter::lanes;
  const Filter& columns = filters_[2];
  const std::int64_t taps = columns.taps;
  const std::int64_t count = (columns.size - 1) / lanes + 1;
  if (taps > RowFilter::max_window) return;
  auto* const blocks = blocks_.reserve<RowFilter::Block>(count);
  auto* const weights = block_weights_.reserve<float>(count * taps * lanes);
  std::int64_t window = 0;
  for (std::int64_t number = 0; number < count; ++number) {
    const auto output = [&](std::int64_t lane) { return std::min(number * lanes + lane, columns.size - 1); };
    const auto [start, last] = std::minmax(columns.first[output(0)], columns.first[output(lanes - 1)]);
    window = std::max(window, last - start + taps);
    if (window > RowFilter::max_window) return;
    RowFilter::Block& block = blocks[number];
    block.start = start;
    for (std::int64_t lane = 0; lane < lanes; ++lane) {
      const std::int64_t i = output(lane);
      block.first[lane] = columns.first[i] - start;
      block.counts[lane] = finite_ ? static_cast<std::int32_t>(taps) : columns.counts[i];
      for (std::int64_t tap = 0; tap < taps; ++tap)
        weights[(number * taps + tap) * lanes + lane] = columns.weights[i * taps + tap];
    }
  }
  row_filter_ = {blocks, count, weights, taps, window};
}

void Resizer::blend_row(const RowReader::Pixels& pixels, std::int64_t z, std::int64_t y, float* target,
                        std::int64_t plane_pitch) {
  const auto& [slices, rows, columns] = filters_;
  const std::int64_t count = (columns.end - columns.begin - 1) * pixels.step + pixels.used;
  const bool in_place = in_place_ != nullptr && source_.strides[2] == pixels.step * size_of(source_.type);
  const std::int64_t pitch = round_up((count + pixels.step) * sizeof(float), cache_line);
  std::byte* const loaded = in_place ? nullptr : loaded_.reserve(pitch * std::ssize(loaded_rows_));
  std::int64_t taps = 0;
  for (std::int64_t i = 0; i < slices.counts[z]; ++i) {
    const std::int64_t slice = slices.begin + slices.first[z] + i;
    if (const std::int64_t later = y + output_rows_ahead; later < rows.size) {
      const std::int64_t known = rows.first[later - 1];
      for (std::int64_t row = rows.first[later]; row < rows.first[later] + rows.counts[later]; ++row) {
        if (row < known || row >= known + rows.counts[later - 1])
          reader_.prefetch(pixels.offset, slice, rows.begin + row, columns.begin, columns.end);
      }
    }
    for (std::int64_t j = 0; j < rows.counts[y]; ++j, ++taps) {
      const std::int64_t row = rows.first[y] + j;
      tap_weights_[taps] = slices.weights[z * slices.taps + i] * rows.weights[y * rows.taps + j];
      if (in_place) {
        tap_rows_[taps] = source_.at(slice, rows.begin + row, columns.begin) + pixels.offset;
        continue;
      }
      const std::int64_t slot = i * rows.taps + row % rows.taps;
      tap_rows_[taps] = loaded + slot * pitch;
      if (loaded_rows_[slot] != row)
        reader_.read(pixels, slice, rows.begin + row, columns.begin, columns.end, loaded + slot * pitch);
      loaded_rows_[slot] = row;
    }
  }
  if (plane_pitch > 0) {
    return kernels_->wide->blend_apart(tap_rows_.data(), tap_weights_.data(), taps,
                                       columns.end - columns.begin, pixels.step, pixels.used, target,
                                       plane_pitch);
  }
  (in_place ? in_place_ : kernels_->blend(DType::float32))(tap_rows_.data(), tap_weights_.data(), taps, count,
                                                           target);
}

OutputBand Resizer::make(const PlaneGroup& group, std::int64_t band_number) {
  const Filter& columns = filters_[2];
  const std::int64_t top = band_number % bands_per_slice_ * band_rows_;
  const std::int64_t bottom = std::min(top + band_rows_, filters_[1].size);
  OutputBand band{
      .z = band_number / bands_per_slice_, .y = top, .height = transposed_ ? columns.size : bottom - top};
  const std::int64_t pitch = round_up(transposed_ ? bottom : columns.size, 2 * resample_lanes);
  const std::int64_t plane_pitch = pitch * round_up(band.height, resample_lanes);
  auto* const planes = band_.reserve<float>(plane_pitch * group.count);
  band.row_pitch = pitch * sizeof(float);
  for (int i = 0; i < group.count; ++i)
    band.planes[i] = reinterpret_cast<std::byte*>(planes + i * plane_pitch);

  const RowReader::Pixels packed = reader_.interleaved(group);
  const bool by_rows =
      row_filter_.count > 0 && (packed.step == 1 || (in_place_ != nullptr && source_.type == DType::uint8));
  by_rows ? make_by_rows(group, packed, band.z, {top, bottom - top}, {planes, pitch, plane_pitch})
          : make_by_columns(group, packed, band.z, {top, bottom - top}, {planes, pitch, plane_pitch});
  return band;
}

void Resizer::make_by_columns(const PlaneGroup& group, const RowReader::Pixels& packed, std::int64_t z,
                              Interval rows, const Planes& planes) {
  const Filter& columns = filters_[2];
  const int at_once = packed.step > 1 ? group.count : 1;
  const std::int64_t width = (columns.end - columns.begin) * packed.step;
  const std::int64_t row_pitch = round_up(width, 16) | 16;
  auto* const blended = rows_.reserve<float>(row_pitch * resample_lanes);
  auto* const transposed = columns_.reserve<float>(row_pitch * resample_lanes);
  for (int plane = 0; plane < group.count; plane += at_once) {
    const RowReader::Pixels pixels =
        packed.step > 1 ? packed : RowReader::Pixels{group.offsets[plane], 1, 1, group.fills[plane]};
    loaded_rows_.assign(tap_rows_.size(), -1);
    for (std::int64_t y = 0; y < rows.extent; y += resample_lanes) {
      for (std::int64_t i = 0; i < std::min(resample_lanes, rows.extent - y); ++i)
        blend_row(pixels, z, rows.start + y + i, blended + i * row_pitch);
      kernels_->transpose(blended, row_pitch, width, transposed);
      for (int i = plane; i < plane + at_once; ++i) {
        const std::int64_t slot = (group.offsets[i] - pixels.offset) / size_of(source_.type);
        kernels_->filter_columns({transposed + slot * resample_lanes, pixels.step, columns.first.data(),
                                  columns.weights.data(), finite_ ? nullptr : columns.counts.data(),
                                  columns.taps, columns.size, planes.data + i * planes.plane_pitch + y,
                                  planes.row_pitch, transposed_});
      }
    }
  }
}

// Interleaved channels are bytes, and are parted as they are blended.
void Resizer::make_by_rows(const PlaneGroup& group, const RowReader::Pixels& packed, std::int64_t z,
                           Interval rows, const Planes& planes) {
  const int at_once = packed.step > 1 ? group.count : 1;
  const std::int64_t row_pitch = round_up(filters_[2].end - filters_[2].begin, RowFilter::lanes);
  const std::int64_t plane_pitch = row_pitch * RowFilter::rows;
  auto* const blended = rows_.reserve<float>(plane_pitch * packed.step + RowFilter::max_window);
  for (int plane = 0; plane < group.count; plane += at_once) {
    const RowReader::Pixels pixels =
        packed.step > 1 ? packed : RowReader::Pixels{group.offsets[plane], 1, 1, group.fills[plane]};
    loaded_rows_.assign(tap_rows_.size(), -1);
    for (std::int64_t y = 0; y < rows.extent; y += RowFilter::rows) {
      for (std::int64_t i = 0; i < std::min(RowFilter::rows, rows.extent - y); ++i)
        blend_row(pixels, z, rows.start + y + i, blended + i * row_pitch, packed.step > 1 ? plane_pitch : 0);
      for (int i = plane; i < plane + at_once; ++i) {
        kernels_->wide->filter_rows(row_filter_, blended + (group.offsets[i] - pixels.offset) * plane_pitch,
                                    row_pitch, planes.data + i * planes.plane_pitch + y * planes.row_pitch,
                                    planes.row_pitch);
      }
    }
  }
}

}  // namespace fastshard
