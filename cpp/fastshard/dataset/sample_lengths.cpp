#include "fastshard/dataset/sample_lengths.hpp"

namespace fastshard {

SampleLengths::SampleLengths(const Collection& collection,
                             std::vector<const std::vector<OutputShape>*> shapes, std::int64_t multiple)
    : collection_(collection), shapes_(std::move(shapes)), multiple_(multiple), open_(shapes_.at(0)->size()) {
  for (const std::vector<OutputShape>* own : shapes_) {
    for (std::size_t output = 0; output < open_.size(); ++output) open_[output] |= own->at(output).open();
  }
  Shape largest;
  for (std::size_t output = 0; output < open_.size(); ++output) {
    if (!collection.datasets()[0]->outputs()[output].layout) continue;
    several_axes_ = several_axes_ || std::popcount(open_[output]) > 1;
    for (std::size_t axis = 0; open_[output] >> axis != 0; ++axis) {
      if ((open_[output] >> axis & 1) == 0) continue;
      sides_.push_back({output, axis});
      std::int64_t& extent = largest.emplace_back();
      for (const auto* own : shapes_) extent = std::max(extent, rounded((*own)[output].type().shape[axis]));
    }
  }
  most_ = of(largest);
}

std::int64_t SampleLengths::of(const Pick& pick) const {
  const OutputShape* const shapes = shapes_[pick.dataset]->data();
  std::int64_t most = 0;
  std::int64_t positions = 1;
  for (std::size_t i = 0; i < sides_.size(); ++i) {
    positions *= rounded(shapes[sides_[i].output].extent(sides_[i].axis, pick.sample));
    if (i + 1 == sides_.size() || sides_[i + 1].output != sides_[i].output)
      most = std::max(most, std::exchange(positions, 1));
  }
  return most;
}

std::int64_t SampleLengths::of(const Shape& extents) const {
  std::int64_t most = 0;
  std::int64_t positions = 1;
  for (std::size_t i = 0; i < sides_.size(); ++i) {
    positions = checked_product(positions, std::max<std::int64_t>(extents[i], 1));
    if (i + 1 == sides_.size() || sides_[i + 1].output != sides_[i].output)
      most = std::max(most, std::exchange(positions, 1));
  }
  return most;
}

void SampleLengths::prefetch(std::int64_t index) const {
  const Pick pick = collection_.pick(index);
  (*shapes_[pick.dataset])[sides_[0].output].prefetch(pick.sample);
}

Shape SampleLengths::extents(std::int64_t index) const {
  const Pick pick = collection_.pick(index);
  Shape found;
  for (const auto& [output, axis] : sides_)
    found.push_back(rounded((*shapes_[pick.dataset])[output].extent(axis, pick.sample)));
  return found;
}

std::int64_t SampleLengths::typical() const {
  constexpr std::int64_t probes = 1024;
  std::int64_t sum = 0;
  for (std::int64_t probe = 0; probe < probes && collection_.size() > 0; ++probe)
    sum += of(static_cast<std::int64_t>(derive_key(0, probe) % collection_.size()));
  return sum / probes + 1;
}

std::string SampleLengths::describe(std::int64_t index) const {
  const Pick pick = collection_.pick(index);
  const std::vector<OutputShape>& shapes = *shapes_[pick.dataset];
  const Side& longest = *std::ranges::max_element(
      sides_, {}, [&](const Side& side) { return shapes[side.output].extent(side.axis, pick.sample); });
  const OutputShape& shape = shapes[longest.output];
  return concat("Sample ", index, " (", shape.describe(pick.sample), ") has the shape ",
                shape.of(pick.sample), " in ", shape.label());
}

Grouping::Sizes SampleLengths::sizes(std::int64_t limit, const std::string& what,
                                     const std::string& remedy) const {
  const auto fill = [this, limit, what, remedy](std::int64_t first, std::span<std::int64_t> keys) {
    for (std::int64_t& key : keys) {
      key = std::max<std::int64_t>(of(first++), 1);  // So that a group holds only so many empty ones.
      if (key <= limit) continue;
      refuse(describe(first - 1), ", and its ", key, " positions exceed ", what, limit, ". ", remedy,
             ", cut it with steps=slice(0, n) or take, or leave it out with a Subset.");
    }
  };
  return {collection_.size(), fill, std::min(most_, limit)};
}

}  // namespace fastshard
