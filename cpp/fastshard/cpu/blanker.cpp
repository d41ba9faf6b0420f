#include "fastshard/cpu/blanker.hpp"

#include "fastshard/store/box_copy.hpp"

namespace fastshard {

std::array<std::byte, 16> element_of(double value, DType type, const Kernels& kernels) {
  std::array<std::byte, 16> element{};
  Conversion(values_of(DType::float64, real_part(type)), kernels)
      .run(reinterpret_cast<const std::byte*>(&value), 1, element.data());
  return element;
}

void Blanker::run(const Job& job, std::size_t axis, std::int64_t elements, std::byte* made) const {
  if (axis == recipe_.axes.size()) return;
  if (recipe_.resampling && recipe_.axes[axis].grid >= 0) return run_grid(*job.operand->placed, made);
  const Box& box = job.operand->box;
  const AxisMap map = AxisMap::oriented(recipe_.axes, recipe_.axes[axis], *job.draw, &box);
  const std::int64_t whole = box.whole(map.stored);
  elements /= map.extent;
  if (elements == 1 && map.indices.empty() && !map.overhangs(whole) && !recipe_.resampling) return;
  for (std::int64_t entry = 0; entry < map.extent; ++entry, made += elements * size_) {
    map.at(entry, whole, PadMode::constant) < 0 ? repeat_element(blank_.data(), size_, elements, made)
                                                : run(job, axis + 1, elements, made);
  }
}

// A resampled element shows the scene if its centre lies on one of that's pixels.
void Blanker::run_grid(const Placed& placed, std::byte* made) const {
  const auto& [mapping, scene] = placed;
  const Lengths starts{mapping.start(0), mapping.start(1), mapping.start(2)};
  const auto is_inside = [&](const Triple& at) {
    for (int axis = 0; axis < 3; ++axis) {
      double index = starts[axis];
      for (int along = 0; along < 3; ++along)
        index += placed.mapping.matrix[axis][along] * static_cast<double>(at[along]);
      index = placed.mapping.held(axis, index);
      if (index < -0.5 || index >= static_cast<double>(placed.scene[axis].extent) - 0.5) return false;
    }
    return true;
  };
  const std::int64_t width = mapping.size[2];
  for (std::int64_t z = 0; z < mapping.size[0]; ++z) {
    for (std::int64_t y = 0; y < mapping.size[1]; ++y, made += width * size_) {
      std::int64_t first = 0;
      std::int64_t end = width;
      while (first < end && !is_inside({z, y, first})) ++first;
      while (first < end && !is_inside({z, y, end - 1})) --end;
      repeat_element(blank_.data(), size_, first, made);
      repeat_element(blank_.data(), size_, width - end, made + end * size_);
    }
  }
}

}  // namespace fastshard
