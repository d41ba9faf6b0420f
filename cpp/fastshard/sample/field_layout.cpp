#include "fastshard/sample/field_layout.hpp"

#include <cfloat>
#include <cmath>
#include <numeric>
#include <set>

#include "fastshard/kernels/kernels.hpp"
#include "fastshard/sample/integer_vectors.hpp"

namespace fastshard {
namespace {

// T names a window's axis. A row that has a T of its own keeps it, and the window's is then unnamed.
constexpr char unnamed_window = '#';

std::int64_t checked_index(std::int64_t index, std::int64_t extent, const std::string& what) {
  if (index < -extent || index >= extent) {
    refuse(what, ' ', index, " is out of range: there are ", extent, ", numbered 0 to ", extent - 1, '.');
  }
  return index < 0 ? index + extent : index;
}

Shape indices_of(const Selection::Slice& slice, std::int64_t extent) {
  if (slice.step == 0) refuse("A slice's step cannot be 0.");
  const std::int64_t lowest = slice.step > 0 ? 0 : -1;
  const auto bound = [&](const std::optional<std::int64_t>& given, bool is_low) {
    if (!given) return is_low ? lowest : extent + lowest;
    return std::clamp(*given < 0 ? *given + extent : *given, lowest, extent + lowest);
  };
  const std::int64_t stop = bound(slice.stop, slice.step < 0);
  Shape indices;
  for (std::int64_t i = bound(slice.start, slice.step > 0); slice.step > 0 ? i < stop : i > stop;
       i += slice.step)
    indices.push_back(i);
  return indices;
}

void select(Axis& axis, const Selection& selection, const std::string& label, const std::string& noun) {
  const std::string what = concat(label, ": ", noun);
  if (axis.cut >= 0) refuse(what, "s selects along ", axis.name, ", which patches cut. Use one of the two.");
  if (selection.mask_length.value_or(axis.extent) != axis.extent) {
    refuse(label, ": The mask for ", noun, "s has ", selection.mask_length.value_or(0), " entries; it needs ",
           axis.extent, ", one for each.");
  }
  const Shape indices = selection.slice ? indices_of(*selection.slice, axis.extent) : selection.indices;
  if (indices.empty() || (selection.drop_axis && indices.size() != 1)) {
    refuse(what, "s selects nothing. Choose at least one of the ", axis.extent, '.');
  }
  for (const std::int64_t index : indices) axis.picks.push_back(checked_index(index, axis.extent, what));
  axis.extent = std::ssize(axis.picks);
  axis.dropped = selection.drop_axis;
}

void crop_centre(FieldLayout& field, Size crop) {
  if (!field.is_picture())
    refuse(field.label, ": crop needs rows with H and W axes, not ", field.row_shape, '.');
  const Size size = field.picture();
  if (crop.height < 1 || crop.width < 1 || crop.height > size.height || crop.width > size.width) {
    refuse(field.label, ": crop ", crop.height, 'x', crop.width, " does not fit pictures of ", size.height,
           'x', size.width, ". Choose a smaller crop, or check layout.");
  }
  for (const auto& [name, extent] : {std::pair{'H', crop.height}, std::pair{'W', crop.width}}) {
    Axis& axis = *field.find(name);
    axis.start = (axis.extent - extent) / 2;
    axis.extent = extent;
  }
}

void add_vectors(FieldLayout& field, const std::vector<VectorChannels>& vectors) {
  const Axis* channels = field.find('C');
  if (channels == nullptr || !field.is_picture()) {
    refuse(field.label, ": vectors need rows with C, H and W axes, not ", field.row_shape, '.');
  }
  if (channels->cut >= 0)
    refuse(field.label, ": vectors name channels, which patches cut. Use one of the two.");
  if (!is_floating(field.stored) && !is_signed_integer(field.stored)) {
    refuse(field.label, ": vectors change sign, which ", name_of(field.stored),
           " cannot. Store a signed real type.");
  }
  std::set<std::int64_t> used;
  for (VectorChannels vector : vectors) {
    for (std::int64_t* channel : {&vector.y, &vector.x}) {
      *channel = checked_index(*channel, channels->extent, field.label + ": vector channel");
      if (!used.insert(*channel).second) {
        refuse(field.label, ": vectors name channel ", *channel, " twice. Give each component its own.");
      }
    }
    field.vectors.push_back(vector);
  }
}

std::vector<Scaling> scaling_of(const Field& field, const FieldLayout& layout) {
  const Axis* axis = layout.find('C');
  const std::size_t channels = axis != nullptr ? axis->extent : 1;
  for (const auto& [name, values] : {std::pair{"mean", &field.mean}, std::pair{"std", &field.std}}) {
    if (values->size() > 1 && values->size() != channels) {
      refuse(layout.label, ": ", name, " has ", values->size(), " values for ", channels,
             " output channels. Give one number, or one per output channel; check layout too.");
    }
  }
  std::vector<Scaling> scaling(std::max({field.mean.size(), field.std.size(), std::size_t{1}}));
  const double largest = layout.stored == DType::float64 ? DBL_MAX : FLT_MAX;
  for (std::size_t i = 0; i < scaling.size(); ++i) {
    const double mean = field.mean.empty() ? 0 : field.mean[i % field.mean.size()];
    const double spread = field.std.empty() ? 1 : field.std[i % field.std.size()];
    if (!(std::abs(mean) <= largest))
      refuse(layout.label, ": mean must be finite, got ", mean, " for channel ", i, '.');
    if (!(spread > 0 && spread <= largest && 1 / spread <= largest)) {
      refuse(layout.label, ": std must be positive and finite, got ", spread, " for channel ", i,
             ". Use 1 for a constant channel.");
    }
    scaling[i] = {mean, 1 / spread, is_floating(layout.stored) ? field.fill_nan : std::nullopt};
    if (std::isnan(scaling[i].fill.value_or(0))) scaling[i].fill.reset();
  }
  return scaling;
}

void mark_components(FieldLayout& field) {
  const Axis& channels = *field.find('C');
  field.scaling.resize(channels.extent, Scaling(field.scaling[0]));
  for (std::int64_t i = 0; i < channels.extent; ++i) {
    const std::int64_t channel = channels.picks.empty() ? i : channels.picks[i];
    field.scaling[i].saturates = std::ranges::any_of(field.vectors, [&](const VectorChannels& vector) {
      return channel == vector.y || channel == vector.x;
    });
  }
}

DType output_type(const Field& field, const FieldLayout& layout) {
  const bool normalised = !field.mean.empty() || !field.std.empty();
  const DType output =
      field.dtype.value_or(normalised && is_integral(layout.stored) ? DType::float32 : layout.stored);
  if (is_complex(layout.stored) != is_complex(output)) {
    refuse(layout.label, ": dtype cannot turn ", name_of(layout.stored), " into ", name_of(output),
           ". Convert between complex and real numbers after loading.");
  }
  if (is_complex(output) && (normalised || field.fill_nan)) {
    refuse(layout.label, ": mean, std and fill_nan need real numbers, not ", name_of(output), '.');
  }
  if (normalised && is_integral(output)) {
    refuse(layout.label, ": mean and std give fractions, which dtype ", name_of(output),
           " would cut. Use a float type.");
  }
  return output;
}

bool holds(DType type, double value) {
  if (!is_integral(type)) return true;
  const int bits = type == DType::boolean ? 1 : 8 * size_of(type) - (is_signed_integer(type) ? 1 : 0);
  const double limit = std::ldexp(1.0, bits);
  return value == std::floor(value) && value < limit && value >= (is_signed_integer(type) ? -limit : 0);
}

DType padded_type_of(const FieldLayout& field) {
  const double value = field.pad.value;
  const bool halves = is_floating(field.stored) && size_of(field.stored) == 2;
  if (value == 0 || (holds(field.stored, value) && !halves)) return field.stored;
  if (halves) return DType::float32;
  if (!holds(field.output, value)) {
    refuse(field.label, ": pad=", std::to_string(value), " fits neither the stored ", name_of(field.stored),
           " nor the output's ", name_of(field.output), ". Choose another, or a dtype that holds it.");
  }
  if (is_integral(field.output)) return field.output == DType::uint64 ? DType::uint64 : DType::int64;
  return needs_double(field.stored) || field.output == DType::float64 ? DType::float64 : DType::float32;
}

void reorder(FieldLayout& field, std::string order, bool windowed) {
  const std::string given = order;
  std::string present;
  std::vector<Axis> axes;
  if (windowed && order.find(field.axes[0].name) == std::string::npos) order.insert(0, 1, field.axes[0].name);
  for (const Axis& axis : field.axes) {
    if (axis.dropped) {
      std::erase(order, axis.name);
      axes.push_back(axis);
    } else {
      present += axis.name;
    }
  }
  if (!std::ranges::is_permutation(order, present) || present.find('?') != std::string::npos) {
    std::erase(present, unnamed_window);
    refuse(field.label, ": to_layout='", given, "' is not an order of the axes '", present,
           "'. Use those letters, or name the stored axes with layout.");
  }
  for (const char name : order) axes.push_back(*field.find(name));
  field.axes = std::move(axes);
}

}  // namespace

FieldLayout::FieldLayout(const Field& field, const Array& stored_array, const RowAxes& row,
                         std::int64_t window, std::string field_label)
    : label(std::move(field_label)),
      array(&stored_array),
      row_shape(row.extents),
      layout_certain(row.certain),
      augment(field.augment),
      stored(array->dtype),
      pad(field.pad),
      padded_type(stored) {
  const std::string& names = row.letters;
  if (window > 0) axes.push_back({names.find('T') == std::string::npos ? 'T' : unnamed_window, 0, window});
  for (int i = 0; i < std::ssize(names); ++i) axes.push_back({names[i], i + 1, row_shape[i], row.cut[i]});

  if (!field.vectors.empty()) add_vectors(*this, field.vectors);
  if (field.channels) {
    Axis* axis = find('C');
    if (axis == nullptr) {
      refuse(label, ": channels needs a C axis, and rows of shape ", row_shape, " have the axes '", names,
             "'. Name them with layout.");
    }
    select(*axis, *field.channels, label, "channel");
  }
  if (field.steps) {
    if (window == 0) refuse(label, ": steps selects within a window. Give the dataset window=.");
    select(axes[0], *field.steps, label, "step");
  }
  if (field.crop) crop_centre(*this, *field.crop);
  output = output_type(field, *this);
  scaling = scaling_of(field, *this);
  if (!vectors.empty() && needs_integer_vectors(stored, output)) mark_components(*this);
  if (std::isnan(pad.value) && field.fill_nan && is_integral(stored)) pad.value = *field.fill_nan;
  padded_type = padded_type_of(*this);
  if (!field.to_layout.empty()) reorder(*this, field.to_layout, window > 0);
}

Axis* FieldLayout::find(char name) {
  const auto found = std::ranges::find(axes, name, &Axis::name);
  return found == axes.end() ? nullptr : &*found;
}

const Axis* FieldLayout::find(char name) const {
  const auto found = std::ranges::find(axes, name, &Axis::name);
  return found == axes.end() ? nullptr : &*found;
}

bool FieldLayout::is_augmented() const {
  return std::ranges::any_of(axes, [](const Axis& axis) { return axis.role >= 0; });
}

std::vector<const Axis*> FieldLayout::spatial_axes() const {
  std::vector<const Axis*> found;
  for (const Axis& axis : axes) {
    if (axis.stored > 0 && (axis.name != 'C' || axis.cut >= 0)) found.push_back(&axis);
  }
  std::ranges::sort(found, {}, &Axis::stored);
  const auto is_other = [](const Axis* axis) {
    return axis->cut < 0 && std::string_view("DHW").find(axis->name) == std::string_view::npos;
  };
  if (!found.empty() && std::ranges::all_of(found, is_other)) return {found.back()};
  std::erase_if(found, is_other);
  return found;
}

std::string FieldLayout::axis_names() const {
  std::string names;
  for (const Axis& axis : axes) {
    if (!axis.dropped) names += axis.name;
  }
  return names;
}

TensorType FieldLayout::type() const {
  TensorType type{output, {}};
  for (const Axis& axis : axes) {
    if (!axis.dropped) type.shape.push_back(axis.extent);
  }
  return type;
}

}  // namespace fastshard
