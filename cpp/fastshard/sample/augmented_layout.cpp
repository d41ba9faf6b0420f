#include "fastshard/sample/augmented_layout.hpp"

namespace fastshard {
namespace {

// How many axes the crop and its padding have.
int crop_axes(const Augment& augment) {
  if (!augment.crop) return augment.pad.size() == 3 ? 3 : 2;
  return augment.crop->depth > 0 ? 3 : (augment.crop->height > 0 ? 2 : 1);
}

std::string text_of(const PerRole& size) {
  std::string text;
  for (const int role : {along_depth, along_height, along_width}) {
    if (size[role] > 0) text += concat(text.empty() ? "" : "x", size[role]);
  }
  return text;
}

PerRole size_of(const FieldLayout& field) {
  PerRole size{};
  for (const Axis& axis : field.axes) {
    if (axis.role >= 0) size[axis.role] = axis.extent;
  }
  return size;
}

// A default layout calls the first of three axes C, and the only one of one. Unless the field treats it
// as channels, an augmentation that needs that axis takes it.
Axis* spare_channel_axis(FieldLayout& field, std::size_t row_axes) {
  Axis* axis = field.find('C');
  const bool spare = !field.layout_certain && field.row_shape.size() == row_axes && axis->picks.empty() &&
                     field.vectors.empty() && field.scaling.size() == 1;
  return spare ? axis : nullptr;
}

// A signal's axis is the last of its row other than C.
Axis* signal_axis(FieldLayout& field) {
  Axis* last = spare_channel_axis(field, 1);
  for (Axis& axis : field.axes) {
    if (axis.stored > 0 && axis.name != 'C' && (last == nullptr || axis.stored > last->stored)) last = &axis;
  }
  return last;
}

// The axis D, or else the last of the row other than C, H and W.
Axis* depth_axis(FieldLayout& field) {
  if (Axis* named = field.find('D')) return named;
  Axis* last = spare_channel_axis(field, 3);
  for (Axis& axis : field.axes) {
    const bool free = axis.stored > 0 && std::string_view("CHW").find(axis.name) == std::string_view::npos;
    if (free && (last == nullptr || axis.stored > last->stored)) last = &axis;
  }
  return last;
}

void assign_roles(const Augment& augment, FieldLayout& field) {
  const bool signal = augment.crop && crop_axes(augment) == 1;
  if (signal) {
    if (Axis* axis = signal_axis(field)) axis->role = along_width;
  }
  if (!field.is_picture() || (signal && !augment.hflip && !augment.vflip && !augment.rot90 && !augment.dflip))
    return;
  if (signal && field.find('W')->role != along_width)
    refuse("augment's crop of one size cuts the last axis of ", field.label,
           ", which is not the W that it flips. Use one of the two.");
  field.find('H')->role = along_height;
  field.find('W')->role = along_width;
  if (!augment.dflip && !(augment.crops() && crop_axes(augment) == 3)) return;
  if (Axis* axis = depth_axis(field)) axis->role = along_depth;
}

void check_default_layout(const FieldLayout& field, std::span<FieldLayout* const> pictures) {
  const Shape& shape = field.row_shape;
  const std::int64_t height = shape.end()[-2];
  const std::int64_t width = shape.back();
  bool doubtful = false;
  if (shape.size() >= 3) {
    const std::int64_t before = shape.end()[-3];
    const bool looks_like_volume = (shape.size() > 3 || size_of(field)[along_depth] > 0) && width > 4;
    doubtful = !looks_like_volume &&
               ((width < height && width < before) || (before == height && height != width && height > 4));
  }
  for (const FieldLayout* other : pictures) {
    if (!other->is_picture()) continue;
    const Size size = other->picture();
    const bool same = size == field.picture();
    const bool scaled = height * size.width == width * size.height && width > 5;
    if (shape.size() == 2 && !same && !scaled && height * width <= size.height * size.width) doubtful = true;
    const std::int64_t depth = size_of(*other)[along_depth];
    if (shape.size() == 3 && depth > 0 && size_of(field)[along_depth] > 0 && depth != shape[0])
      doubtful = true;
  }
  if (doubtful) {
    refuse(
        field.label, " has rows of shape ", shape,
        ", whose last two axes may not be a picture's H and W. "
        "Name its axes with layout (such as 'HWC' or 'CHW'), or leave it alone with Field(augment=False).");
  }
}

void check_axes_exist(const Augment& augment, std::span<FieldLayout* const> fields) {
  const auto any_with = [&](Role role) {
    return std::ranges::any_of(fields, [&](const FieldLayout* field) { return size_of(*field)[role] > 0; });
  };
  const int axes = augment.crops() ? crop_axes(augment) : 0;
  if ((augment.hflip || augment.vflip || augment.rot90 || axes > 1) && !any_with(along_height))
    refuse("augment needs a field with H and W axes, and there is none. Check layout, or remove augment.");
  if ((augment.dflip || axes == 3) && !any_with(along_depth))
    refuse(
        "augment's dflip or crop of three sizes needs a field with D, H and W axes, and there is none. Check "
        "layout.");
  if (axes == 1 && !any_with(along_width))
    refuse(
        "augment's crop of one size needs rows with an axis other than C, and there are none. Check layout.");
}

// The padding and the crop's extent on each axis that is cropped.
PerRole crop_fields(const Augment& augment, std::span<FieldLayout* const> fields) {
  const int axes = crop_axes(augment);
  if (augment.pad.size() > 1 && std::ssize(augment.pad) != axes)
    refuse("augment's pad has ", augment.pad.size(), " sizes and its crop ", axes,
           ". Give one number, or one for each axis.");
  const PerRole crop =
      augment.crop ? PerRole{augment.crop->height, augment.crop->width, augment.crop->depth} : PerRole{};
  PerRole slack{};
  std::array<const FieldLayout*, roles> first{};
  PerRole picture{};
  for (FieldLayout* field : fields) {
    const PerRole size = size_of(*field);
    for (Axis& axis : field->axes) {
      constexpr int place_from_end[] = {2, 1, 3};  // By role.
      if (axis.role < 0 || place_from_end[axis.role] > axes) continue;
      if (first[axis.role] == nullptr) {
        first[axis.role] = field;
        picture[axis.role] = axis.extent;
      }
      if (axis.extent != picture[axis.role]) {
        refuse("One random crop serves all fields, but ", field->label, " is ", text_of(size), " and ",
               first[axis.role]->label,
               " is not. Give them one size with Field(crop=), or use Field(augment=False).");
      }
      const std::int64_t pad =
          augment.pad.empty()
              ? 0
              : augment.pad
                    .end()[-std::min<std::int64_t>(place_from_end[axis.role], std::ssize(augment.pad))];
      const std::int64_t extent = augment.crop ? crop[axis.role] : axis.extent;
      slack[axis.role] = axis.extent + 2 * pad - extent;
      if (extent < 1 || pad < 0 || slack[axis.role] < 0) {
        refuse("augment's crop ", text_of(crop), " does not fit ", field->label, ", which is ", text_of(size),
               ". Choose a smaller crop.");
      }
      if (slack[axis.role] > 0 || pad > 0) axis.random_crop = {std::exchange(axis.extent, extent), pad};
    }
  }
  return slack;
}

}  // namespace

PerRole apply_augment(const Augment& augment, std::span<FieldLayout* const> fields) {
  if (!augment.any()) return {};
  for (FieldLayout* field : fields) assign_roles(augment, *field);
  check_axes_exist(augment, fields);
  std::vector<FieldLayout*> augmented;
  for (FieldLayout* field : fields) {
    for (Axis& axis : field->axes) axis.role = field->augment ? axis.role : -1;
    if (field->is_augmented()) augmented.push_back(field);
  }
  for (const FieldLayout* field : augmented) {
    if (!field->layout_certain && size_of(*field)[along_height] > 0) check_default_layout(*field, augmented);
  }
  const PerRole slack = augment.crops() ? crop_fields(augment, augmented) : PerRole{};
  for (const FieldLayout* field : augmented) {
    const PerRole size = size_of(*field);
    if (size[along_height] == 0 && (augment.hflip || augment.vflip || augment.rot90))
      refuse(field->label,
             " is cropped as a signal, and has no H and W to flip. Name its axes with layout, or use "
             "Field(augment=False).");
    if (augment.rot90 && size[along_height] != size[along_width]) {
      refuse("Quarter turns need square samples, and ", field->label, " is ", text_of(size),
             ". Use augment='flips', or crop to a square.");
    }
  }
  return slack;
}

}  // namespace fastshard
