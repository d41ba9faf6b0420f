#include "fastshard/assembly/info.hpp"

#include <cstring>

#include "fastshard/chunks/chunked_array.hpp"
#include "fastshard/dataset/stack.hpp"

namespace fastshard {
namespace {

template <class T>
std::byte* put(std::byte* target, T value) {
  std::memcpy(target, &value, sizeof value);
  return target + sizeof value;
}

// Eight at a time, which the compiler turns into vectors.
void count_up(std::int64_t* numbers, std::int64_t count) {
  std::int64_t at = 0;
  for (; at + 8 <= count; at += 8) {
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) numbers[at + i] = at + i;
  }
  std::iota(numbers + at, numbers + count, at);
}

std::int64_t step_of(const Axis& axis) {
  return axis.indices.size() > 1 ? axis.indices[1] - axis.indices[0] : 1;
}

bool is_read_backwards(const Segment& segment, int axis) {
  if (!segment.chunks) return false;
  const chunks::Turn& turn = segment.chunks->description().turn;
  const bool follows_rows = segment.sample_axis >= 0 && axis > segment.sample_axis;
  return turn.reverses(turn.stored_axis(follows_rows ? axis : axis - 1));
}

// Makes a row of a matrix count from the other end.
void mirror(std::byte* row, std::size_t columns, std::int64_t extent) {
  for (std::size_t column = 0; column < columns; ++column) {
    double entry = 0;
    std::memcpy(&entry, row, sizeof entry);
    row = put(row, (column + 1 == columns ? static_cast<double>(extent - 1) : 0.0) - entry);
  }
}

}  // namespace

InfoWriter::InfoWriter(const Dataset& dataset, const Regions& regions)
    : dataset_(dataset), regions_(regions) {
  const std::vector<Output>& outputs = dataset.outputs();
  for (std::size_t output = 0; output < outputs.size(); ++output) {
    if (outputs[output].info == Info::matrix)
      models_.emplace(output, model_of(&matrix_model(outputs, outputs[output].view) - outputs.data()));
  }
}

InfoWriter::Model InfoWriter::model_of(std::size_t output) const {
  const auto recipe_for = [&](std::size_t fragment, bool warped) -> const Recipe& {
    return regions_.recipes()[regions_.chosen(Draw{.warped = warped}.kind())[fragment]];
  };
  std::size_t first = 0;
  while (recipe_for(first, false).output != output) ++first;
  const FieldLayout& field = regions_.fragments()[first];
  Model model{{},
              {&regions_.input_of(recipe_for(first, false)), &regions_.input_of(recipe_for(first, true))}};
  for (const Axis* axis : field.spatial_axes()) model.axes.push_back(*axis);
  if (dataset_.options().matrix_as_stored) {
    const Stack* const stack = field.stack;
    model.array = field.arrays()[0];
    for (const Axis& axis : model.axes)
      model.own_axes.push_back(stack != nullptr ? stack->axis_in(stack->members()[0], axis.stored)
                                                : axis.stored);
  }
  const auto is_moved = [](const Axis& axis) { return axis.role >= 0 || axis.grid >= 0; };
  if (std::ranges::count_if(model.axes, is_moved) != std::ranges::count_if(field.axes, is_moved)) {
    refuse("Info('matrix') leaves out an axis of ", field.label,
           " that augment or resize moves. Name the axes with layout, as in 'DHW'.");
  }
  for (const Axis& axis : model.axes) {
    const auto is_uneven = [&](std::int64_t first, std::int64_t second) {
      return second - first != step_of(axis);
    };
    if (std::ranges::adjacent_find(axis.indices, is_uneven) != axis.indices.end())
      refuse("Info('matrix') cannot describe ", field.label, ", whose take picks uneven entries of ",
             axis.name, ". Use a slice.");
  }
  return model;
}

void InfoWriter::write(std::size_t output, const Pick& pick, std::int64_t source, const Draw& draw,
                       std::byte* target) const {
  const Info info = dataset_.outputs()[output].info;
  if (info >= Info::shape) {
    write_about_field(output, draw, target);
  } else if (info == Info::index) {
    const auto& indices = dataset_.options().indices;
    put(target, pick.repeat ? std::int64_t{-1} : (indices ? (*indices)[pick.sample] : pick.sample));
  } else if (info == Info::source) {
    put(target, source);
  } else if (info == Info::seed) {
    put(target, draw.own_key_for(Choice::seed) >> 1);
  } else if (info == Info::step) {
    for (const StepRange& range : dataset_.step_ranges()) target = put(target, draw.step(range));
  } else if (info == Info::folder) {
    const Folders& folders = dataset_.options().folders;
    put(target,
        folders.numbers[folders.rows.find(dataset_.scenes().row(*dataset_.arrays()[0], draw.patch.scene))]);
  } else if (info == Info::matrix) {
    write_matrix(models_.at(output), draw, target);
    undo_reversals(models_.at(output), draw, target);
  } else if (dataset_.cutter() != nullptr) {
    std::memcpy(put(target, draw.patch.scene), draw.patch.origin.data(),
                dataset_.scenes().axes() * sizeof(std::int64_t));
  } else {
    const Array& array = *dataset_.arrays()[0];
    const RowPlace place = dataset_.scenes().place(array, draw.patch.scene);
    const Segment& segment = *place.segment;
    const std::int64_t file = array.members ? segment.member_at(place.row) : segment.file - array.first_file;
    put(put(target, array.pictures ? place.row : file),
        array.pictures || segment.joins_members ? 0 : place.row);
  }
}

// Offsets and the longest are the layout's to write.
void InfoWriter::write_about_field(std::size_t output, const Draw& draw, std::byte* target) const {
  const Output& own = dataset_.outputs()[output];
  const OutputShape& shape = regions_.shapes()[own.info == Info::shape ? own.model : output];
  std::int64_t count = 1;
  for (std::size_t axis = 0; axis < shape.axes().size(); ++axis) {
    const std::int64_t extent = shape.extent(axis, draw.patch.scene, draw.piece.extent);
    if (own.info == Info::shape) target = put(target, extent);
    count *= extent;
  }
  if (own.info == Info::positions) {
    const Axis& axis = shape.axes()[0];
    auto* const positions = reinterpret_cast<std::int64_t*>(target);
    axis.stored == 0 && !axis.indices.empty() ? static_cast<void>(std::ranges::copy(axis.indices, positions))
                                              : count_up(positions, count);
  }
  if (own.info != Info::valid) return;
  if (!dataset_.scenes().slides() || shape.open() != 0) {
    std::fill_n(target, count, std::byte{1});
    return;
  }
  const Axis& steps = shape.axes()[0];
  const std::int64_t length = dataset_.scenes().sequence_length(draw.start.sequence);
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t row = draw.start.step + (steps.indices.empty() ? steps.start + i : steps.indices[i]);
    target[i] = std::byte{row >= 0 && row < length};
  }
}

void InfoWriter::undo_reversals(const Model& model, const Draw& draw, std::byte* matrix) const {
  if (model.array == nullptr) return;
  const Segment& segment = *dataset_.scenes().place(*model.array, draw.patch.scene).segment;
  const std::size_t columns = model.axes.size() + 1;
  for (const int axis : model.own_axes) {
    if (is_read_backwards(segment, axis)) mirror(matrix, columns, segment.shape[axis]);
    matrix += columns * sizeof(double);
  }
}

// A row for each stored axis: which output axis runs along it and which way, and then where that starts.
void InfoWriter::write_matrix(const Model& model, const Draw& first, std::byte* target) const {
  const Draw draw = regions_.draw(first, model.inputs[0]->view);
  std::optional<Placed> placed;
  const Input& input = *model.inputs[draw.warped ? 1 : 0];
  Box box;
  input.place(draw, regions_.first_row(draw), box);
  if (input.geometry) placed = input.geometry->place(draw, box);
  // A draft's pixel stands for several of the file's.
  const auto& pictures = input.region.array->pictures;
  const double by = pictures ? pictures->reduction(pictures->set().header(box.row)) : 1;
  const auto in_file = [by](double place) { return by == 1 ? place : by * place + (by - 1) / 2; };
  for (const Axis& stored : model.axes) {
    if (placed && stored.grid >= 0) {
      for (const Axis& output : model.axes)
        target = put(target, output.grid >= 0 ? by * placed->mapping.matrix[stored.grid][output.grid] : 0.0);
      target = put(target, in_file(placed->mapping.start(stored.grid) + placed->scene[stored.grid].start));
      continue;
    }
    std::int64_t start = 0;
    for (const Axis& output : model.axes) {
      const AxisMap map = AxisMap::oriented(model.axes, output, draw, &box);
      if (map.stored == stored.stored) start = map.unpadded(0);
      target = put(target, map.stored == stored.stored ? (map.flipped ? -by : by) * step_of(stored) : 0.0);
    }
    target = put(target, in_file(static_cast<double>(start)));
  }
}

}  // namespace fastshard
