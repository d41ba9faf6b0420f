#include "fastshard/recipe/augmented_layout.hpp"

#include "fastshard/dataset/stack.hpp"
#include "fastshard/recipe/counted_picture.hpp"

namespace fastshard {
namespace {

void check_range(const std::optional<Range>& range, std::string_view name, double lowest, double highest,
                 std::string_view limits) {
  if (!range) return;
  if (!(range->low >= lowest && range->low <= range->high && range->high <= highest))
    refuse(name, " must be a range from low to high, within ", limits, "; got ", range->low, " to ",
           range->high, '.');
  if (!(range->chance >= 0 && range->chance <= 1))
    refuse(name, "'s chance must be from 0 to 1, got ", range->chance, '.');
}

void check_ranges(const Augment& augment) {
  if (augment.rotate.size() == 2 || augment.rotate.size() > 3)
    refuse("rotate needs one range, or for volumes three: about D, H and W.");
  for (const Range& range : augment.rotate)
    check_range(range, "rotate", -3600, 3600, "-3600 and 3600 degrees");
  check_range(augment.scale, "scale", 1e-3, 1e3, "0.001 and 1000");
  check_range(augment.area, "area", 1e-9, 1, "a little above 0 and 1");
  check_range(augment.aspect, "aspect", 1e-3, 1e3, "0.001 and 1000");
  if (augment.resizes() && (!augment.crop || augment.crop->height == 0))
    refuse(
        "area and aspect draw a window that is resized to the crop, so give crop: one number, or (height, "
        "width).");
  if (const std::optional<Color>& color = augment.color) {
    check_range(color->brightness, "Color's brightness", 0, 1e6, "0 and 1e6");
    check_range(color->contrast, "Color's contrast", 0, 1e6, "0 and 1e6");
    check_range(color->saturation, "Color's saturation", 0, 1e6, "0 and 1e6");
    check_range(color->hue, "Color's hue", -0.5, 0.5, "-0.5 and 0.5");
    for (const double chance : {color->grey, color->chance}) {
      if (!(chance >= 0 && chance <= 1))
        refuse("Color's grey and chance must be from 0 to 1, got ", chance, '.');
    }
  }
  if (!augment.jitter) return;
  check_range(augment.jitter->noise, "noise", 0, 1e30, "0 and 1e30");
  check_range(augment.jitter->blur, "blur", 0, 100, "0 and 100 pixels");
  check_range(augment.jitter->brightness, "brightness", -1e30, 1e30, "-1e30 and 1e30");
  check_range(augment.jitter->contrast, "contrast", 0, 1e30, "0 and 1e30");
  check_range(augment.jitter->coarsen, "coarsen", 1e-3, 1, "0.001 and 1");
  check_range(augment.jitter->gamma, "gamma", 0.01, 100, "0.01 and 100");
}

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

bool needs_pictures(const Augment& augment) {
  return augment.hflip || augment.vflip || augment.rot90 || !augment.rotate.empty();
}

bool needs_volumes(const Augment& augment) {
  return augment.dflip || (augment.crops() && crop_axes(augment) == 3) || augment.rotate.size() == 3;
}

// `scales_depth` says that some field has a D that is scaled.
void assign_roles(const Augment& augment, bool scales_depth, FieldLayout& field) {
  const bool signal = augment.crop && crop_axes(augment) == 1;
  if (signal) {
    if (Axis* axis = field.signal_axis()) axis->role = along_width;
  }
  if (!field.is_picture() || (signal && !needs_pictures(augment) && !augment.dflip)) return;
  if (signal && field.find('W')->role != along_width)
    refuse("augment's crop of one size cuts the last axis of ", field.label,
           ", which is not the W that it flips. Use one of the two.");
  field.find('H')->role = along_height;
  field.find('W')->role = along_width;
  Axis* const depth = field.depth_axis();
  if (depth != nullptr &&
      (needs_volumes(augment) || (scales_depth && (depth->name == 'D' || depth->name == 'C'))))
    depth->role = along_depth;
}

void check_default_layout(const FieldLayout& field, std::span<FieldLayout* const> pictures) {
  const bool added = field.stack != nullptr && field.stack->adds_axis();
  const Shape shape(field.row_shape.begin() + (added ? 1 : 0), field.row_shape.end());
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
  if ((needs_pictures(augment) || axes > 1 || (augment.scale && axes == 0)) && !any_with(along_height))
    refuse("augment needs a field with H and W axes, and there is none. Check layout, or remove augment.");
  if ((augment.dflip || axes == 3) && !any_with(along_depth))
    refuse(
        "augment's dflip or crop of three sizes needs a field with D, H and W axes, and there is none. Check "
        "layout.");
  if (augment.rotate.size() == 3 && !any_with(along_depth))
    refuse(
        "rotate with three ranges turns volumes, and the fields have no D axis. Check layout, or give one "
        "range.");
  if (axes == 1 && !any_with(along_width))
    refuse(
        "augment's crop of one size needs rows with an axis other than C, and there are none. Check layout.");
}

constexpr int place_from_end[] = {2, 1, 3};  // By role.

std::int64_t pad_along(const Augment& augment, int role) {
  if (augment.pad.empty()) return 0;
  return augment.pad.end()[-std::min<std::int64_t>(place_from_end[role], std::ssize(augment.pad))];
}

// The picture's pixels for each that a crop counts in.
Ratio crop_ratio(const FieldLayout& field, const Axis& axis) {
  const OnGrid& on = axis.on_grid;
  if (!on.counts_crops()) return {};
  if (!on.is_resampled && !on.placing->problem.empty())
    refuse("augment's crop counts in the grid's pixels, and ", on.placing->problem, '.');
  if (!axis.resized_from) return on.ratio;
  if (axis.varying)
    refuse("augment's crop counts in the grid's pixels, and ", field.label,
           " resizes each sample by another factor. Leave out grid or resize, or use Patches.");
  return Ratio::reduced(axis.extent * on.ratio.num, *axis.resized_from * on.ratio.den);
}

// Offsets fall on whole pixels of all fields that are not resized.
PerRole crop_units(std::span<FieldLayout* const> fields) {
  PerRole units{1, 1, 1};
  for (const FieldLayout* field : fields) {
    for (const Axis& axis : field->axes) {
      if (axis.role >= 0 && !axis.resized_from)
        units[axis.role] = std::lcm(units[axis.role], axis.on_grid.ratio.den);
    }
  }
  return units;
}

// Returns how many `unit`s larger the padded picture is than the crop. `size` is the field's before any.
std::int64_t crop_axis(const Augment& augment, const FieldLayout& field, const PerRole& size,
                       std::int64_t unit, Axis& axis) {
  const PerRole crop =
      augment.crop ? PerRole{augment.crop->height, augment.crop->width, augment.crop->depth} : PerRole{};
  const Ratio ratio = crop_ratio(field, axis);
  if (!ratio.keeps_whole(crop[axis.role]) || !ratio.keeps_whole(pad_along(augment, axis.role))) {
    refuse("augment's crop and pad count in the grid's pixels, and are no whole number of those of ",
           field.label, ". Along ", axis.name, ", give multiples of ", ratio.den, '.',
           field.is_picture() ? "" : " If frames are not that far apart, say how far with Dataset(hop=).");
  }
  const std::int64_t pad = ratio.of(pad_along(augment, axis.role));
  const std::int64_t extent = augment.crop ? ratio.of(crop[axis.role]) : axis.extent;
  const bool any_window = augment.resizes() && axis.role != along_depth;
  const bool follows = axis.varying && !axis.resized_from;  // Then each sample has its own slack.
  const std::int64_t slack = any_window || follows ? 0 : axis.extent + 2 * pad - extent;
  if (extent < 1 || pad < 0 || slack < 0) {
    refuse("augment's crop ", text_of(crop), " does not fit ", field.label, ", which is ", text_of(size),
           ". Choose a smaller crop.");
  }
  if (follows) {
    axis.random_crop = {axis.extent, pad, ratio, unit};
    axis.varying->random_crop = augment.crop ? extent : 0;
    axis.varying->rescaled = any_window;
    axis.size_for(axis.varying->largest());
  }
  if (follows || (slack == 0 && pad == 0 && !any_window)) return 0;
  if (!axis.indices.empty())
    refuse(field.label, ": a random crop needs adjacent entries of ", axis.name,
           ", and take picks them by a list or a step.");
  axis.random_crop = {std::exchange(axis.extent, extent), pad, ratio, unit};
  return ratio.inverse().of(slack) / unit;
}

// The padding and the crop's extent on each axis that is cropped.
PerRole crop_fields(const Augment& augment, std::span<FieldLayout* const> fields) {
  const int axes = crop_axes(augment);
  if (augment.pad.size() > 1 && std::ssize(augment.pad) != axes)
    refuse("augment's pad has ", augment.pad.size(), " sizes and its crop ", axes,
           ". Give one number, or one for each axis.");
  PerRole slack{};
  std::array<const FieldLayout*, roles> first{};
  std::array<CountedPicture, roles> picture{};
  const PerRole units = crop_units(fields);
  for (FieldLayout* field : fields) {
    const PerRole size = size_of(*field);
    for (Axis& axis : field->axes) {
      if (axis.role < 0 || place_from_end[axis.role] > axes) continue;
      const bool fixed = !axis.varying || axis.resized_from;  // VaryingCrop compares the others.
      const CountedPicture own(axis, axis.sized({}), crop_ratio(*field, axis));
      const bool is_first = fixed && first[axis.role] == nullptr;
      if (is_first) {
        first[axis.role] = field;
        picture[axis.role] = own;
      }
      if (fixed && !own.goes_with(picture[axis.role])) {
        refuse(
            "One random crop serves all fields, but ", field->label, " is ", text_of(size), " and ",
            first[axis.role]->label,
            " is not. Give them one size with Field(crop=) or Field(resize=), or use Field(augment=False). "
            "If they differ in resolution, say with Dataset(grid=) in whose pixels the crop counts.");
      }
      const std::int64_t room = crop_axis(augment, *field, size, units[axis.role], axis);
      slack[axis.role] = is_first ? room : std::min(slack[axis.role], room);
    }
  }
  return slack;
}

void check_tensors(const Augment& augment, const FieldLayout& field) {
  const bool is_beyond = augment.dflip || !augment.rotate.empty();
  if (field.has_loose_tensor && (is_beyond || augment.hflip || augment.vflip || augment.rot90))
    refuse(field.label, " holds a tensor or a vector, whose components change under flips and turns. Name ",
           "them all in vectors, as with Tensor(yy=0, yx=1, xy=2, xx=3) or Vector(y=0, x=1), or use ",
           "Field(augment=False).");
  const auto is_tensor = [](const VectorChannels& pair) {
    return pair.kind == VectorChannels::Kind::diagonal || pair.kind == VectorChannels::Kind::off_diagonal;
  };
  if (is_beyond && std::ranges::any_of(field.vectors, is_tensor))
    refuse(field.label,
           ": a Tensor follows hflip, vflip and rot90, but not rotate or dflip. Leave those out.");
}

void prepare_resampling(const Augment& augment, FieldLayout& field) {
  check_tensors(augment, field);
  field.resized = field.resized || augment.resizes();
  if (!field.resized && !augment.warps()) return;
  for (Axis& axis : field.axes) {
    if (axis.role >= 0) field.add_to_grid(axis, grid_of(axis.role));
  }
  if (!augment.tilts()) return;
  if (size_of(field)[along_depth] == 0)
    refuse(
        field.label,
        " has no D axis, and cannot follow a turn about H or W. Check layout, or use Field(augment=False).");
  if (!field.vectors.empty()) refuse(field.label, ": vectors can turn only about D. Give rotate one range.");
}

}  // namespace

void assign_augment(const Augment& augment, std::span<FieldLayout* const> fields) {
  check_ranges(augment);
  if (augment.jitters() && std::ranges::none_of(fields, &FieldLayout::jitter))
    refuse("augment has jitter, and no field takes it. Give the images Field(jitter=True).");
  if (!augment.moves()) return;
  const bool scales_depth = augment.scale && std::ranges::any_of(fields, [](const FieldLayout* field) {
                              return field->augment && field->find('D') != nullptr;
                            });
  for (FieldLayout* field : fields) assign_roles(augment, scales_depth, *field);
  check_axes_exist(augment, fields);
  for (FieldLayout* field : fields) {
    for (Axis& axis : field->axes) axis.role = field->augment ? axis.role : -1;
  }
}

PerRole apply_augment(const Augment& augment, std::span<FieldLayout* const> fields) {
  std::vector<FieldLayout*> augmented;
  std::ranges::copy_if(fields, std::back_inserter(augmented), &FieldLayout::is_augmented);
  for (const FieldLayout* field : augmented) {
    if (!field->layout_certain && size_of(*field)[along_height] > 0) check_default_layout(*field, augmented);
  }
  const PerRole slack = augment.crops() ? crop_fields(augment, augmented) : PerRole{};
  for (FieldLayout* field : augmented) {
    prepare_resampling(augment, *field);
    const PerRole size = size_of(*field);
    if (size[along_height] == 0 && needs_pictures(augment))
      refuse(field->label,
             " is cropped as a signal, and has no H and W to flip. Name its axes with layout, or use "
             "Field(augment=False).");
    const auto differs = [](const Axis& axis) {
      return axis.role >= 0 && axis.role != along_depth && axis.varying && axis.is_open();
    };
    if (augment.rot90 && std::ranges::any_of(field->axes, differs))
      refuse("Quarter turns need square samples of one size, and those of ", field->label,
             " differ. Use augment='flips', or a smaller crop.");
    if (augment.rot90 && size[along_height] != size[along_width]) {
      refuse("Quarter turns need square samples, and ", field->label, " is ", text_of(size),
             ". Use augment='flips', or crop to a square.");
    }
  }
  return slack;
}

}  // namespace fastshard
