#include "fastshard/patches/value_reader.hpp"

#include <bit>
#include <utility>

#include "fastshard/dataset/field_values.hpp"
#include "fastshard/patches/question.hpp"
#include "fastshard/sampling/random.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t max_elements_read = std::int64_t{1} << 22;

}  // namespace

ValueReader::ValueReader(const Scenes& scenes, const std::string& array, const std::vector<double>& values,
                         std::optional<std::int64_t> channel, const std::string& argument, Pooling pooling)
    : scenes_(scenes),
      array_(scenes, array, argument),
      on_grid_(GridReader::find(scenes, array_, pooling)),
      cut_(array_.axes().cut),
      start_(cut_.size()),
      extent_(array_.axes().extents) {
  if (values.empty()) refuse(argument, " needs at least one value.");
  if (std::ranges::all_of(cut_, [](int cut) { return cut < 0; })) {
    refuse(argument, " names the array '", array_.array().name,
           "', which has none of the axes that are cut, ", scenes.layouts().patch().letters,
           ". Name another, or give its layout.");
  }
  if (channel) choose_channel(*channel, argument);
  depth_ = array_.steps();
  for (std::size_t axis = 0; axis < cut_.size(); ++axis) depth_ *= cut_[axis] < 0 ? extent_[axis] : 1;
  for (const double value : values) {
    if (std::isnan(value)) {
      has_nan_ = true;
    } else if (const std::optional<double> stored = rounded_to(array_.array().dtype, value)) {
      values_.push_back(*stored + 0.0);  // No negative zero.
    }
  }
  std::ranges::sort(values_);
  values_.erase(std::ranges::unique(values_).begin(), values_.end());
  if (values_.empty()) return;
  lowest_ = values_.front();
  highest_ = values_.back();
}

void ValueReader::choose_channel(std::int64_t channel, const std::string& argument) {
  const std::size_t axis = array_.axes().letters.find('C');
  if (axis == std::string::npos || cut_[axis] >= 0)
    refuse(argument, " has channel=", channel, ", but its array has no uncut C axis. Leave channel out.");
  const std::int64_t channels = std::exchange(extent_[axis], 1);
  if (channel < -channels || channel >= channels)
    refuse(argument, " has channel=", channel, ", but its array has ", channels, " channels.");
  start_[axis] = channel < 0 ? channel + channels : channel;
}

std::optional<std::string> ValueReader::identity() const {
  const Array& array = array_.array();
  const std::optional<std::uint64_t> stored = identity_of(scenes_.files().shards(), array);
  if (!stored) return std::nullopt;
  std::uint64_t digest = *stored;
  for (std::int64_t i = 1; scenes_.arrays().is_static(array) && i <= array.rows.size(); ++i)
    digest = derive_key(digest, array.rows.start(i));
  for (std::int64_t scene = 0; scenes_.window() > 0 && scene < scenes_.count(); ++scene)
    digest = derive_key(digest, scenes_.first_row(scene));
  if (on_grid_) digest = derive_key(digest, on_grid_->fingerprint());
  std::string text =
      concat(digest, ' ', name_of(array.dtype), ' ', array_.axes().letters, start_, extent_, depth_);
  text += has_nan_ ? " values nan" : " values";
  for (const double value : values_) text += concat(' ', std::bit_cast<std::uint64_t>(value));
  return text;
}

void ValueReader::read(const Area& area, std::vector<double>& buffer,
                       const std::function<void(const Line&)>& take) const {
  Shape start = start_;
  Shape extent = extent_;
  for (std::size_t axis = 0; axis < cut_.size(); ++axis) {
    if (cut_[axis] < 0) continue;
    start[axis] = area.start[cut_[axis]];
    extent[axis] = area.extent[cut_[axis]];
  }
  read_box(area, std::move(start), std::move(extent), buffer, take);
}

void ValueReader::read_box(const Area& area, Shape start, Shape extent, std::vector<double>& buffer,
                           const std::function<void(const Line&)>& take) const {
  const std::int64_t elements = element_count(extent);
  if (elements == 0) return;
  for (std::size_t axis = 0; elements > max_elements_read && axis < extent.size(); ++axis) {
    if (cut_[axis] >= 0 || extent[axis] == 1) continue;
    const std::int64_t whole = std::exchange(extent[axis], extent[axis] / 2);
    read_box(area, start, extent, buffer, take);
    start[axis] += extent[axis];
    extent[axis] = whole - extent[axis];
    read_box(area, start, extent, buffer, take);
    return;
  }
  if (std::ssize(buffer) < elements) buffer.resize(elements);
  for (std::int64_t step = 0; step < array_.steps(); ++step) {
    on_grid_ ? on_grid_->read(array_, area.scene, start, extent, buffer.data(), step,
                              [&](double element) { return find(element) >= 0; })
             : array_.read(area.scene, start, extent, buffer.data(), step);
    split(area, extent, buffer.data(), take);
  }
}

// A line takes the box's last axes that are not cut, and before them the last cut axes, if they are in order.
void ValueReader::split(const Area& area, const Shape& extent, const double* elements,
                        const std::function<void(const Line&)>& take) const {
  PerCut strides{};
  Shape repeats{0};
  for (std::int64_t cut = scenes_.axes() - 1, stride = 1; cut >= 0; stride *= area.extent[cut--]) {
    strides[cut] = stride;
    if (std::ranges::find(cut_, cut) != cut_.end()) continue;
    for (const std::int64_t repeat : std::exchange(repeats, {})) {
      for (std::int64_t i = 0; i < area.extent[cut]; ++i) repeats.push_back(repeat + i * stride);
    }
  }
  std::int64_t depth = 1;
  std::int64_t length = 1;
  std::size_t outer = extent.size();
  for (; cut_[outer - 1] < 0; --outer) depth *= extent[outer - 1];
  for (int cut = scenes_.axes() - 1; outer > 0 && cut >= 0 && cut_[outer - 1] == cut; --outer, --cut)
    length *= extent[outer - 1];
  const std::int64_t lines = element_count(extent) / (length * depth);
  for (std::int64_t line = 0; line < lines; ++line, elements += length * depth) {
    std::int64_t position = 0;
    std::int64_t rest = line;
    for (std::size_t axis = outer; axis-- > 0; rest /= extent[axis]) {
      if (cut_[axis] >= 0) position += rest % extent[axis] * strides[cut_[axis]];
    }
    for (const std::int64_t repeat : repeats) take({elements, position + repeat, length, depth});
  }
}

}  // namespace fastshard
