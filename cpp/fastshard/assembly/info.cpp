#include "fastshard/assembly/info.hpp"

#include <cstring>

namespace fastshard {
namespace {

template <class T>
std::byte* put(std::byte* target, T value) {
  std::memcpy(target, &value, sizeof value);
  return target + sizeof value;
}

std::int64_t step_of(const Axis& axis) {
  return axis.indices.size() > 1 ? axis.indices[1] - axis.indices[0] : 1;
}

}  // namespace

InfoWriter::InfoWriter(const Dataset& dataset, const Regions& regions) : dataset_(dataset) {
  if (std::ranges::count(dataset.outputs(), Info::matrix, &Dataset::Output::info) == 0) return;
  const auto recipe_for = [&](std::size_t fragment, bool warped) -> const Recipe& {
    return regions.recipes()[regions.chosen(Draw{.warped = warped}.kind())[fragment]];
  };
  std::size_t first = 0;
  while (recipe_for(first, false).output != dataset.matrix_output()) ++first;
  const FieldLayout& field = regions.fragments()[first];
  inputs_ = {&regions.input_of(recipe_for(first, false)), &regions.input_of(recipe_for(first, true))};
  for (const Axis* axis : field.spatial_axes()) matrix_axes_.push_back(*axis);
  const auto is_moved = [](const Axis& axis) { return axis.role >= 0 || axis.grid >= 0; };
  if (std::ranges::count_if(matrix_axes_, is_moved) != std::ranges::count_if(field.axes, is_moved)) {
    refuse("Info('matrix') leaves out an axis of ", field.label,
           " that augment or resize moves. Name the axes with layout, as in 'DHW'.");
  }
  for (const Axis& axis : matrix_axes_) {
    const auto is_uneven = [&](std::int64_t first, std::int64_t second) {
      return second - first != step_of(axis);
    };
    if (std::ranges::adjacent_find(axis.indices, is_uneven) != axis.indices.end())
      refuse("Info('matrix') cannot describe ", field.label, ", whose take picks uneven entries of ",
             axis.name, ". Use a slice.");
  }
}

void InfoWriter::write(Info info, const Pick& pick, std::int64_t source, const Draw& draw,
                       std::byte* target) const {
  if (info == Info::index) {
    put(target, pick.repeat ? std::int64_t{-1} : pick.sample);
  } else if (info == Info::source) {
    put(target, source);
  } else if (info == Info::seed) {
    put(target, draw.own_key_for(Choice::seed) >> 1);
  } else if (info == Info::step) {
    for (const StepRange& range : dataset_.step_ranges()) target = put(target, draw.step(range));
  } else if (info == Info::matrix) {
    write_matrix(draw, target);
  } else if (dataset_.cutter() != nullptr) {
    std::memcpy(put(target, draw.patch.scene), draw.patch.origin.data(),
                dataset_.scenes().axes() * sizeof(std::int64_t));
  } else {
    const Array& array = *dataset_.arrays()[0];
    const RowPlace place = dataset_.scenes().place(array, draw.patch.scene);
    put(put(target, place.segment->file - array.first_file), place.row);
  }
}

// A row for each stored axis: which output axis runs along it and which way, and then where that starts.
void InfoWriter::write_matrix(const Draw& draw, std::byte* target) const {
  std::optional<Placed> placed;
  if (const Input& input = *inputs_[draw.warped ? 1 : 0]; input.geometry)
    placed =
        input.geometry->place(draw, *dataset_.scenes().place(*input.region.array, draw.patch.scene).segment);
  for (const Axis& stored : matrix_axes_) {
    if (placed && stored.grid >= 0) {
      for (const Axis& output : matrix_axes_)
        target = put(target, output.grid >= 0 ? placed->mapping.matrix[stored.grid][output.grid] : 0.0);
      target = put(target, placed->mapping.start(stored.grid) + placed->scene[stored.grid].start);
      continue;
    }
    std::int64_t start = 0;
    for (const Axis& output : matrix_axes_) {
      const AxisMap map = AxisMap::oriented(matrix_axes_, output, draw);
      if (map.stored == stored.stored) start = map.unpadded(0);
      target = put(target, map.stored == stored.stored ? (map.flipped ? -1.0 : 1.0) * step_of(stored) : 0.0);
    }
    target = put(target, static_cast<double>(start));
  }
}

}  // namespace fastshard
