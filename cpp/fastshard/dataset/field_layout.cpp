#include "fastshard/dataset/field_layout.hpp"

#include <cmath>
#include <numeric>
#include <set>

#include "fastshard/dataset/field_values.hpp"
#include "fastshard/dataset/stack.hpp"

namespace fastshard {
namespace {

// T names a window's axis. A row that has a T of its own keeps it, and the window's is then unnamed.
constexpr char unnamed_window = '#';
constexpr std::int64_t max_resized_extent = 1 << 24;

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

void select_varying(Axis& axis, Varying& rule, const Selection& selection, const std::string& what) {
  if (rule.start || rule.stop)
    refuse(what, "s selects along ", axis.name, " a second time. Use one of the two.");
  if (selection.drop_axis && selection.indices.size() == 1) {
    const std::int64_t index = selection.indices[0];
    rule.start = index;
    if (index != -1) rule.stop = index + 1;
    axis.dropped = true;
  } else if (const auto& slice = selection.slice;
             slice && slice->step == 1 && !(slice->start.value_or(0) < 0 && slice->stop.value_or(-1) >= 0)) {
    rule.start = slice->start;
    rule.stop = slice->stop;
  } else {
    refuse(what, "s selects along ", axis.name,
           ", whose extent differs from sample to sample. Give an int, or a ",
           "slice without a step, such as slice(0, 512), slice(1, None) or slice(-512, None).");
  }
  axis.taken = Interval{};
  axis.size_for(rule.largest());
  if (axis.extent == 0) refuse(what, "s selects nothing. The longest sample has ", rule.most, '.');
}

void select(Axis& axis, const Selection& selection, const std::string& label, const std::string& noun) {
  const std::string what = concat(label, ": ", noun);
  if (axis.cut >= 0)
    refuse(what, "s selects along ", axis.name,
           ", which patches cut. Use one of the two, or slice the batch.");
  if (selection.drawn) refuse(what, "s cannot be drawn; only steps can.");
  if (axis.varying) return select_varying(axis, *axis.varying, selection, what);
  if (selection.mask_length.value_or(axis.extent) != axis.extent) {
    refuse(label, ": The mask for ", noun, "s has ", selection.mask_length.value_or(0), " entries; it needs ",
           axis.extent, ", one for each.");
  }
  const Shape indices = selection.slice ? indices_of(*selection.slice, axis.extent) : selection.indices;
  if (indices.empty() || (selection.drop_axis && indices.size() != 1)) {
    refuse(what, "s selects nothing. Choose at least one of the ", axis.extent, '.');
  }
  for (const std::int64_t index : indices) axis.indices.push_back(checked_index(index, axis.extent, what));
  axis.extent = std::ssize(axis.indices);
  axis.dropped = selection.drop_axis;
}

void select_steps(FieldLayout& field, const Selection& steps, std::int64_t window) {
  if (field.is_static) refuse(field.label, ": a static array has no steps. Remove one of the two.");
  if (field.axes.empty() || field.axes[0].stored > 0 || (window == 0 && steps.drawn))
    refuse(field.label,
           ": steps selects within a window of consecutive rows. If the rows are the steps, give the dataset "
           "window=. If each row is a whole trajectory, name its time T in layout, and select with "
           "take={'T': ...}, or cut clips with patches=Tiles({'T': n}, stride=1).");
  if (!steps.drawn) return select(field.axes[0], steps, field.label, "step");
  const std::string what =
      concat(field.label, ": A Range includes its ends, and with window=", window, " step");
  const StepRange range{checked_index(steps.drawn->low, window, what),
                        checked_index(steps.drawn->high, window, what)};
  if (range.low > range.high) {
    refuse(field.label, ": steps would be drawn from ", range.low, " down to ", range.high,
           ". Count both ends from the window's start.");
  }
  select(field.axes[0], {{range.low}, true}, field.label, "step");
  field.drawn_steps = range;
}

// Refuses what is not one run of tokens, or cannot hold the token that ends a document.
void check_positions(const FieldLayout& field) {
  if (!is_integral(field.stored))
    refuse(field.label, ": Positions needs integer tokens, and the array holds ", name_of(field.stored), '.');
  if (field.axes.size() != 1) {
    refuse(field.label,
           ": Positions needs a window of single tokens, or rows of one axis and no window, and the ",
           "rows have the shape ", field.row_shape, ". Check window.");
  }
  if (field.drawn_steps) refuse(field.label, ": Positions takes fixed steps. Give a slice or a list.");
  const std::int64_t after = field.positions_after.value_or(0);
  if (field.stored != DType::int64 && !holds(field.stored, static_cast<double>(after))) {
    refuse(field.label, ": after=", after, " is no value of the stored type, ", name_of(field.stored),
           ". Check the token, and raw_dtype.");
  }
}

// From the grid's pixels, if crops count in those.
std::int64_t own_crop(const FieldLayout& field, const Axis& axis, std::int64_t extent) {
  const OnGrid& on = axis.on_grid;
  if (!on.counts_crops()) return extent;
  if (!on.is_resampled && !on.placing->problem.empty())
    refuse(field.label, ": crop counts in the grid's pixels, and ", on.placing->problem, '.');
  if (!on.ratio.keeps_whole(extent) || !on.ratio.keeps_whole(on.unit))
    refuse(field.label, ": crop counts in the grid's pixels, and ", extent,
           " of those are no whole number of its own along ", axis.name, ". Give a multiple of ",
           on.ratio.den, '.');
  return on.ratio.of(extent);
}

void crop_centre(FieldLayout& field, Size crop) {
  if (!field.is_picture())
    refuse(field.label, ": crop needs rows with H and W axes, not ", field.row_shape, '.');
  crop = {own_crop(field, *field.find('H'), crop.height), own_crop(field, *field.find('W'), crop.width)};
  const Size size = field.picture();
  const auto fits = [&](char name, std::int64_t extent) {
    return extent >= 1 && (extent <= field.find(name)->extent || field.find(name)->varying);
  };
  if (!fits('H', crop.height) || !fits('W', crop.width)) {
    refuse(field.label, ": crop ", crop.height, 'x', crop.width, " does not fit pictures of ", size.height,
           'x', size.width, ". Choose a smaller crop, or check layout.");
  }
  for (const auto& [name, extent] : {std::pair{'H', crop.height}, std::pair{'W', crop.width}}) {
    Axis& axis = *field.find(name);
    const std::int64_t unit = axis.on_grid.ratio.of(axis.on_grid.unit);
    if (axis.varying) {
      axis.varying->unit = unit;
      axis.varying->centre_crop = extent;
      axis.size_for(axis.varying->largest());
      continue;
    }
    const std::int64_t margin = (axis.extent - extent) / (2 * unit) * unit;
    if (axis.indices.empty()) {
      axis.start += margin;
    } else {
      axis.indices = Shape(axis.indices.begin() + margin, axis.indices.begin() + margin + extent);
    }
    axis.extent = extent;
  }
}

// If either side of the picture varies, both sides of the square do.
void crop_square(FieldLayout& field, double share) {
  if (!(share > 0 && share <= 1))
    refuse(field.label, ": crop as a fraction must be above 0 and at most 1, got ", share, '.');
  if (!field.is_picture())
    refuse(field.label, ": crop needs rows with H and W axes, not ", field.row_shape, '.');
  const std::array sides{field.find('H'), field.find('W')};
  for (const Axis* side : sides) {
    if (side->on_grid.is_resampled || side->on_grid.unit > 1 || !side->on_grid.ratio.is_one())
      refuse(field.label,
             ": crop as a fraction would round differently at each resolution. Give crop a size.");
  }
  if (!sides[0]->varying && !sides[1]->varying) {
    const std::int64_t side = square_side(share, std::min(sides[0]->extent, sides[1]->extent));
    return crop_centre(field, {side, side});
  }
  const auto rule_of = [&](const Axis& axis) {
    if (axis.cut >= 0 || !axis.indices.empty()) {
      refuse(field.label, ": crop as a fraction follows each sample's size, and ", axis.name,
             " is cut by patches, or picked by a list or a step. Give crop a size.");
    }
    const std::int64_t whole = field.row_shape[axis.stored - 1];
    return axis.varying.value_or(Varying{whole, whole, whole, axis.start, axis.start + axis.extent});
  };
  const std::array rules{rule_of(*sides[0]), rule_of(*sides[1])};
  for (int i = 0; i < 2; ++i) {
    const Varying& other = rules[1 - i];
    Varying& own = sides[i]->varying.emplace(rules[i]);
    own.square = {share,      sides[1 - i]->stored, other.least, other.typical,
                  other.most, other.start,          other.stop};
    sides[i]->size_for(own.largest());
  }
}

bool is_along_depth(const VectorChannels& vector) { return vector.kind == VectorChannels::Kind::depth; }

void add_vectors(FieldLayout& field, const std::vector<VectorChannels>& vectors) {
  const Axis* channels = field.find('C');
  if (channels == nullptr || !field.is_picture()) {
    refuse(field.label, ": vectors need rows with C, H and W axes, not ", field.row_shape, '.');
  }
  if (channels->cut >= 0)
    refuse(field.label, ": vectors name channels, which patches cut. Use one of the two.");
  if (!is_floating(field.stored) && !is_signed_integer(field.stored)) {
    refuse(field.label, ": vectors change sign, which ", name_of(field.stored),
           " cannot. Store a signed real type. If they have an offset, as KITTI's flow has, store them "
           "without it: mean is subtracted only after the turn.");
  }
  std::set<std::int64_t> used;
  for (VectorChannels vector :
       field.stack != nullptr ? field.stack->by_channel(vectors, field.label) : vectors) {
    if (vector.names_arrays())
      refuse(field.label,
             ": vectors name arrays, and it stacks none. List them, or give channels by number.");
    for (std::int64_t* channel : {&vector.y, &vector.x}) {
      *channel = checked_index(*channel, channels->extent, field.label + ": vector channel");
      const bool may_be_one = vector.kind == VectorChannels::Kind::off_diagonal || is_along_depth(vector);
      if (!used.insert(*channel).second && !(may_be_one && channel == &vector.x && vector.x == vector.y)) {
        refuse(field.label, ": vectors name channel ", *channel, " twice. Give each component its own.");
      }
    }
    if (is_along_depth(vector) && vector.x != vector.y)
      refuse(field.label, ": a component along D is one channel. Give it as both y and x.");
    field.vectors.push_back(vector);
  }
}

void check_depth_of_vectors(FieldLayout& field) {
  for (const VectorChannels& vector : field.vectors) {
    if (!is_along_depth(vector)) continue;
    const Axis* const depth = field.depth_axis();
    if (depth == nullptr)
      refuse(field.label, ": a Vector's z lies along D, and the axes are '", field.axis_names(),
             "'. Check layout, or leave z out.");
    if (vector.pixels && !depth->indices.empty())
      refuse(field.label,
             ": vectors in pixels cannot follow a take that picks by a list or a step. Use resize.");
  }
}

// A default layout calls the first of three axes C, and the only one of one. Unless the field treats it
// as channels, an augmentation that needs that axis takes it.
Axis* spare_channel_axis(FieldLayout& field, std::size_t row_axes) {
  Axis* axis = field.find('C');
  const bool spare = axis != nullptr && !field.layout_certain && field.row_shape.size() == row_axes &&
                     axis->indices.empty() && field.vectors.empty() && field.scaling.size() == 1 &&
                     field.stack == nullptr;
  return spare ? axis : nullptr;
}

void take(FieldLayout& field, char name, const Selection& selection) {
  Axis* const axis = name == '?' || name == unnamed_window ? nullptr : field.find(name);
  if (axis == nullptr)
    refuse(field.label, ": take names the axis ", name, ", and there are only '", field.axis_names(),
           "'. Check layout.");
  if (!axis->indices.empty())
    refuse(field.label, ": take selects along ", name, ", as channels or steps does. Use one of the two.");
  select(*axis, selection, field.label, concat("take's ", name, " position"));
  const auto apart = [](std::int64_t first, std::int64_t second) { return second != first + 1; };
  if (name == 'C' || axis->varying || std::ranges::adjacent_find(axis->indices, apart) != axis->indices.end())
    return;
  axis->start = std::exchange(axis->indices, {})[0];
  axis->taken = {axis->start, axis->extent};
}

// Returns the `order` without the axes that are dropped.
std::string take_all(FieldLayout& field, const Selections& selections, std::string order) {
  for (const auto& [name, selection] : selections) {
    take(field, name, selection);
    if (!selection.drop_axis || name == 'C') continue;
    field.find(name)->name = '?';  // So that nothing takes it for an axis of a picture.
    std::erase(order, name);
  }
  if (!field.vectors.empty() && !field.is_picture())
    refuse(field.label, ": vectors need H and W, and take drops one.");
  if (std::ranges::any_of(field.vectors, &VectorChannels::pixels) &&
      !(field.find('H')->indices.empty() && field.find('W')->indices.empty()))
    refuse(field.label,
           ": vectors in pixels cannot follow a take that picks by a list or a step. Use resize.");
  return order;
}

void resize(FieldLayout& field, Size size) {
  std::array<Axis*, 3> grid{size.depth > 0 ? field.depth_axis() : nullptr, field.find('H'), field.find('W')};
  if (size.height == 0) grid = {nullptr, nullptr, field.signal_axis()};
  const std::array extents{size.depth, size.height, size.width};
  for (int place = size.depth > 0 ? 0 : (size.height > 0 ? 1 : 2); place < 3; ++place) {
    if (grid[place] == nullptr) {
      refuse(field.label,
             ": resize needs an axis other than C for one size, H and W for two, and D, H and W for three; "
             "the axes are '",
             field.axis_names(), "'. Check layout.");
    }
    if (extents[place] < 1 || extents[place] > max_resized_extent)
      refuse(field.label, ": resize must be from 1 to ", max_resized_extent, ", got ", extents[place], '.');
    field.add_to_grid(*grid[place], place);
    grid[place]->resized_from = std::exchange(grid[place]->extent, extents[place]);
  }
  field.resized = true;
}

void follow_scene_grid(FieldLayout& field) {
  if (std::ranges::none_of(field.axes, [](const Axis& axis) { return axis.on_grid.is_resampled; })) return;
  for (Axis& axis : field.axes) {
    const auto& placing = axis.on_grid.placing;
    if (!placing) continue;
    if (!placing->problem.empty() && !axis.resized_from &&
        !(field.stack != nullptr && field.stack->is_mixed()))
      refuse(field.label, " cannot keep its own resolution: ", placing->problem, ", or give it resize.");
    field.add_to_grid(axis, placing->axis);
  }
  field.resized = true;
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

void let_slide(Axis& window, const std::optional<StepRange>& drawn) {
  window.slides = true;
  window.drawn = drawn;
  if (!window.indices.empty()) window.start = std::ranges::min(window.indices);
}

void check_blanks(const FieldLayout& field) {
  for (const auto& [name, value] : {std::pair{"blank", field.blank}, {"first", field.first.value_or(0)}}) {
    if (!holds(field.output, value) || (!std::isnan(value) && !rounded_to(field.output, value))) {
      refuse(field.label, ": ", name, '=', value, " is no value of ", name_of(field.output),
             ". Give a dtype that holds it.");
    }
  }
  if (field.first && field.type().shape.empty())
    refuse(field.label, ": first replaces the start of a sequence, and the field is a single number.");
}

}  // namespace

void Axis::size_for(Varying::Wholes whole) {
  if (!varying) return;
  const Sized own = sized(whole);
  start = own.stored.start;
  extent = own.extent;
  if (taken) taken = varying->taken(whole.own);
  if (resized_from) resized_from = own.stored.extent;
  if (random_crop) random_crop->extent = own.picture_extent;
}

bool Axis::is_open() const {
  if (dropped || cut >= 0) return false;
  if (varying && sized(varying->smallest()).extent != sized(varying->largest()).extent) return true;
  return (name == 'L' || (stored == 0 && varying)) && !random_crop && !resized_from;
}

Axis Axis::spanned() const {
  Axis all = *this;
  if (slides && !indices.empty()) all.extent = std::ranges::max(std::exchange(all.indices, {})) + 1 - start;
  return all;
}

FieldLayout::FieldLayout(const Field& field, const Array& stored_array, const RowAxes& row,
                         const Steps& steps, std::string field_label)
    : label(std::move(field_label)),
      array(&stored_array),
      row_shape(row.extents),
      layout_certain(row.certain),
      view(field.view),
      augment(field.augment),
      stored(array->dtype),
      pad(field.pad),
      jitter(field.jitter),
      stack(row.stack),
      is_static(field.is_static),
      positions_after(field.positions_after),
      first(field.first),
      blank(field.blank),
      figures(field.figures),
      has_loose_tensor(field.has_loose_tensor) {
  if (view < 0 || view >= max_views)
    refuse(label, ": view must be from 0 to ", max_views - 1, ", got ", view, '.');
  if (pad.blank) pad = {Padding::Mode::edge, 0, true};  // What is overwritten may be any harmless value.
  const std::int64_t window = steps.varying ? steps.varying->most : steps.window;
  const std::string& names = row.letters;
  if (window > 0) {
    axes.push_back({.name = names.find('T') == std::string::npos ? 'T' : unnamed_window,
                    .extent = window,
                    .varying = steps.varying});
  }
  for (int i = 0; i < std::ssize(names); ++i)
    axes.push_back({.name = names[i],
                    .stored = i + 1,
                    .extent = row_shape[i],
                    .cut = row.cut[i],
                    .varying = row.varying[i],
                    .on_grid = row.on_grid[i]});
  if (const Axis* channels = find('C');
      channels != nullptr && channels->varying &&
      (!field.vectors.empty() || field.mean.size() > 1 || field.std.size() > 1))
    refuse(label, " treats C as channels, and ", array->uneven, ". Name the axes with layout.");

  if (!field.vectors.empty()) add_vectors(*this, field.vectors);
  if (field.channels) {
    Axis* axis = find('C');
    if (axis == nullptr) {
      refuse(label, ": channels needs a C axis, and rows of shape ", row_shape, " have the axes '", names,
             "'. Name them with layout.");
    }
    select(*axis, *field.channels, label, "channel");
  }
  if (field.steps) select_steps(*this, *field.steps, steps.window);
  if (positions_after) check_positions(*this);
  const std::string order = take_all(*this, field.take, field.to_layout);
  check_depth_of_vectors(*this);
  if (field.crop && field.crop_share) refuse(label, " has both crop and crop_share. Give one of the two.");
  if (field.crop) crop_centre(*this, *field.crop);
  if (field.crop_share) crop_square(*this, *field.crop_share);
  resolve_values(field, *this);
  if (field.resize) resize(*this, *field.resize);
  follow_scene_grid(*this);
  if (steps.slides) let_slide(axes[0], drawn_steps);
  if (!order.empty()) reorder(*this, order, window > 0);
  check_blanks(*this);
}

Axis* FieldLayout::signal_axis() {
  for (Axis& axis : axes) {
    if (axis.stored == 0 && axis.varying && !axis.dropped) return &axis;
  }
  Axis* last = spare_channel_axis(*this, 1);
  for (Axis& axis : axes) {
    if (axis.stored > 0 && !axis.dropped && axis.name != 'C' &&
        (last == nullptr || axis.stored > last->stored))
      last = &axis;
  }
  return last;
}

Axis* FieldLayout::depth_axis() {
  if (Axis* named = find('D')) return named;
  Axis* last = spare_channel_axis(*this, 3);
  for (Axis& axis : axes) {
    const bool free =
        axis.stored > 0 && !axis.dropped && std::string_view("CHW").find(axis.name) == std::string_view::npos;
    if (free && (last == nullptr || axis.stored > last->stored)) last = &axis;
  }
  return last;
}

void FieldLayout::add_to_grid(Axis& axis, int place) {
  if (is_complex(stored))
    refuse(label, ": complex numbers cannot be resampled. Store the real and imaginary parts as channels.");
  if (!vectors.empty() && resample != Resample::linear)
    refuse(label, ": vectors are resampled linearly. Leave resample out.");
  if (!axis.indices.empty())
    refuse(label, ": resampling needs adjacent entries of ", axis.name,
           ", and take picks them by a list or a step.");
  if (axis.grid != place && (axis.grid >= 0 || std::ranges::count(axes, place, &Axis::grid) > 0))
    refuse(label, ": resize and augment take different axes for the last. Give both as many sizes.");
  axis.grid = place;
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

bool FieldLayout::lies_between_pixels() const {
  return (stack != nullptr && stack->is_mixed()) || std::ranges::any_of(axes, [](const Axis& axis) {
           return axis.on_grid.is_resampled && !axis.on_grid.placing->is_aligned;
         });
}

std::vector<const Array*> FieldLayout::arrays() const {
  if (stack == nullptr) return {array};
  std::vector<const Array*> members(stack->members().size());
  std::ranges::transform(stack->members(), members.begin(), &Stack::Member::array);
  return members;
}

std::vector<const Axis*> FieldLayout::spatial_axes() const {
  std::vector<const Axis*> found;
  for (const Axis& axis : axes) {
    if (axis.stored > 0 && !axis.dropped && (axis.name != 'C' || axis.cut >= 0)) found.push_back(&axis);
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
    if (axis.varying && axis.is_open()) type.varying |= std::uint64_t{1} << type.shape.size();
    if (!axis.dropped) type.shape.push_back(axis.extent);
  }
  return type;
}

}  // namespace fastshard
