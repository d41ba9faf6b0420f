#include "fastshard/prepare/joint_mask.hpp"

#include <cmath>

namespace fastshard {
namespace {

using Step = JointMask::Step;
constexpr int window_key = 0;

// What an axis is known by in all fields, or nothing if it has no positions. Unnamed ones count from the end.
std::optional<int> key_of(const FieldLayout& field, const Axis& axis) {
  if (axis.stored == 0) return window_key;
  if (axis.dropped || axis.name == 'C') return std::nullopt;
  return axis.name == '?' ? axis.stored - static_cast<int>(field.row_shape.size()) - 1 : axis.name;
}

const Axis* find_key(const FieldLayout& field, int key) {
  const auto found =
      std::ranges::find(field.axes, key, [&](const Axis& axis) { return key_of(field, axis); });
  return found == field.axes.end() ? nullptr : &*found;
}

bool masks(const FieldLayout& mask, const FieldLayout& field) {
  const auto keys = [](const FieldLayout& of) {
    std::vector<int> found;
    for (const Axis& axis : of.axes) {
      if (const int key = key_of(of, axis).value_or(window_key); key != window_key) found.push_back(key);
    }
    std::ranges::sort(found);
    return found;
  };
  if (keys(mask).empty()) return keys(field).empty() && mask.is_static == field.is_static;
  return std::ranges::includes(keys(field), keys(mask)) && (mask.is_static || !field.is_static);
}

Shape entries_of(const Axis& axis) {
  Shape entries(axis.resized_from.value_or(axis.extent));
  for (std::int64_t i = 0; i < std::ssize(entries); ++i) entries[i] = axis.stored_index(i);
  return entries;
}

void check_lined_up(const FieldLayout& mask, const FieldLayout& field) {
  const std::string what = concat("The joint mask cannot line up ", mask.label, " with ", field.label, ": ");
  for (const Axis& ours : mask.axes) {
    const std::optional<int> key = key_of(mask, ours);
    if (!key) continue;
    const Axis& theirs = *find_key(field, *key);
    if (*key == window_key) {
      if (entries_of(ours) == entries_of(theirs) && mask.drawn_steps == field.drawn_steps) continue;
      refuse(what, "they take different steps. Give them the same, or use a dataset without window.");
    }
    if (ours.extent != theirs.extent) {
      refuse(what, "along ", ours.name, " they have ", ours.extent, " and ", theirs.extent,
             " entries. Check layout, give them one size with crop or resize, or leave one out.");
    }
    if (mask.row_shape[ours.stored - 1] == field.row_shape[theirs.stored - 1] &&
        entries_of(ours) != entries_of(theirs))
      refuse(what, "they show different parts of ", ours.name, ". Give them the same crop and take.");
  }
}

// A default layout takes the depth of a volume's labels, or the length of a signal's, for channels.
void check_channels(const Dataset& dataset, const FieldLayout& field, const FieldLayout& other) {
  const Axis* channels = field.find('C');
  if (channels == nullptr || !channels->indices.empty() || channels->extent == 1 || field.stack != nullptr ||
      dataset.options().layouts.contains(field.array->name) ||
      field.row_shape.size() + 1 < other.row_shape.size())
    return;
  for (const Axis& axis : other.axes) {
    const int key = key_of(other, axis).value_or(window_key);
    if (key == window_key || find_key(field, key) != nullptr ||
        other.row_shape[axis.stored - 1] != channels->extent)
      continue;
    refuse("The joint mask cannot tell whether the first axis of ", field.label, ", with rows of shape ",
           field.row_shape, ", holds channels or is an axis of ", other.label, ", with ", other.row_shape,
           ". Name the axes of both with layout.");
  }
}

// The mask has its first field's order of axes.
std::int64_t stride_in(const FieldLayout& mask, std::optional<int> key) {
  std::int64_t stride = 0;
  for (const Axis& axis : mask.axes) {
    if (const std::optional<int> each = key_of(mask, axis)) stride = each == key ? 1 : stride * axis.extent;
  }
  return stride;
}

void append(std::vector<Step>& steps, Step inner) {
  if (inner.extent == 1 && !steps.empty()) return;
  if (!steps.empty() && steps.back().stride == inner.stride * inner.extent) {
    steps.back() = {steps.back().extent * inner.extent, inner.stride};
  } else {
    steps.push_back(inner);
  }
}

// Calls visit(value, mask's entry) for all values in order, and returns their end.
template <class T, class Visit>
T* walk(std::span<const Step> steps, T* __restrict values, std::uint8_t* __restrict mask, Visit visit) {
  const auto [extent, stride] = steps[0];
  if (steps.size() > 1) {
    for (std::int64_t i = 0; i < extent; ++i)
      values = walk(steps.subspan(1), values, mask + i * stride, visit);
    return values;
  }
  if (stride == 1) {  // Apart, so that it is vectorised.
    for (std::int64_t i = 0; i < extent; ++i) visit(values[i], mask[i]);
  } else {
    for (std::int64_t i = 0; i < extent; ++i) visit(values[i], mask[i * stride]);
  }
  return values + extent;
}

template <class T>
void mark(std::span<const Step> steps, std::span<T> values, std::uint8_t* mask, double nodata) {
  const bool fits = std::isinf(nodata) ||
                    (std::abs(nodata) <= std::numeric_limits<T>::max() && static_cast<T>(nodata) == nodata);
  const T skipped = fits ? static_cast<T>(nodata) : std::numeric_limits<T>::quiet_NaN();
  walk(steps, values.data(), mask, [skipped](T value, std::uint8_t& missing) {
    missing |= static_cast<int>(std::isnan(value)) | static_cast<int>(value == skipped);
  });
}

template <class T>
void blank(std::span<const Step> steps, std::span<T> values, std::uint8_t* mask) {
  walk(steps, values.data(), mask, [](T& value, std::uint8_t missing) {
    value = missing != 0 ? std::numeric_limits<T>::quiet_NaN() : value;
  });
}

}  // namespace

JointMask::JointMask(const Dataset& dataset, std::span<const Output> outputs) {
  std::vector<std::pair<std::size_t, const FieldLayout*>> fields;
  std::vector<const FieldLayout*> groups;
  for (std::size_t number = 0; number < outputs.size(); ++number) {
    const std::optional<FieldLayout>& layout = outputs[number].layout;
    if (!layout || layout->positions_after) continue;
    fields.emplace_back(number, &*layout);
    const auto is_alike = [&](const FieldLayout* first) {
      return masks(*first, *layout) && masks(*layout, *first);
    };
    if (std::ranges::any_of(groups, is_alike)) continue;
    groups.push_back(&*layout);
    std::int64_t& positions = positions_.emplace_back(1);
    for (const Axis& axis : layout->axes) positions *= key_of(*layout, axis) ? axis.extent : 1;
  }
  for (const auto& [number, field] : fields) {
    for (std::size_t group = 0; group < groups.size(); ++group) {
      const FieldLayout& mask = *groups[group];
      check_channels(dataset, *field, mask);
      if (!masks(mask, *field)) continue;
      check_lined_up(mask, *field);
      Link& link = links_.emplace_back(Link{number, group, masks(*field, mask), {}});
      for (const Axis& axis : field->axes)
        link.steps.push_back({axis.extent, stride_in(mask, key_of(*field, axis))});
    }
  }
}

void JointMask::apply(std::span<const Reals> values, std::span<const double> nodata, std::int64_t samples,
                      Masks& masks) const {
  masks.resize(positions_.size());
  for (std::size_t group = 0; group < masks.size(); ++group)
    masks[group].assign(samples * positions_[group], 0);
  std::vector<Step> steps;
  for (const bool marking : {true, false}) {
    for (const Link& link : links_) {
      if (marking && !link.is_member) continue;
      steps.assign(1, {samples, positions_[link.group]});
      for (const Step& step : link.steps) append(steps, step);
      std::uint8_t* mask = masks[link.group].data();
      std::visit(
          [&](auto each) {
            marking ? mark(steps, each, mask, nodata[link.field]) : blank(steps, each, mask);
          },
          values[link.field]);
    }
  }
}

}  // namespace fastshard
