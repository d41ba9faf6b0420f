#include "fastshard/recipe/recipe.hpp"

#include <algorithm>
#include <numeric>

namespace fastshard {
namespace {

// An axis's place among z, y and x. Jitter works along D, H and W, or a signal, even if nothing resamples
// them.
int jittered_place(const Axis& axis, const FieldLayout& field) {
  if (axis.grid >= 0 || axis.dropped) return axis.grid;
  if (axis.role >= 0) return grid_of(axis.role);
  const bool is_signal =
      axis.name != 'C' &&
      std::ranges::none_of(field.axes,
                           [&](const Axis& other) {
                             return other.name != 'C' && !other.dropped && other.stored > axis.stored;
                           }) &&
      axis.stored > 0;
  const auto named =
      field.is_picture() ? static_cast<int>(std::string_view("DHW").find(axis.name)) : (is_signal ? 2 : -1);
  return std::ranges::count(field.axes, named, &Axis::grid) > 0 ? -1 : named;
}

// Resampled axes come last. Jitter wants channels first, then other axes in stored order, then z, y and x.
void order_planes(FieldLayout& planes, const FieldLayout& field, bool jitters) {
  if (jitters) planes.output = DType::float32;
  std::ranges::stable_sort(planes.axes, {}, [&](const Axis& axis) {
    if (!jitters) return std::tuple(false, axis.grid, false, 0);
    return std::tuple(axis.grid >= 0, jittered_place(axis, field), axis.name != 'C', axis.stored);
  });
}

Recipe::Jittering jittering_of(const FieldLayout& planes, const Jitter& jitter) {
  Recipe::Jittering found{.filters = jitter.blur || jitter.coarsen};
  int inner = 3;
  for (auto axis = planes.axes.rbegin(); axis != planes.axes.rend(); ++axis) {
    const bool is_inner = jittered_place(*axis, planes) >= 0 && inner > 0;
    (is_inner ? found.size[--inner] : (axis->name == 'C' ? found.channels : found.planes)) *= axis->extent;
  }
  return found;
}

// Takes over the normalising from `planes`, which then run from 0 to 1.
Recipe::Coloring coloring_of(FieldLayout& planes, std::pair<double, double> black_and_white) {
  const auto [black, white] = black_and_white;
  const Recipe::Jittering shape = jittering_of(planes, {});
  Recipe::Coloring found{shape.planes * shape.size[0], shape.size[1] * shape.size[2]};
  for (std::size_t channel = 0; channel < 3; ++channel) {
    const Scaling& own = planes.scaling[channel % planes.scaling.size()];
    found.mean[channel] = static_cast<float>((own.mean - black) / (white - black));
    found.scale[channel] = static_cast<float>(own.scale * (white - black));
  }
  for (Scaling& each : planes.scaling) {
    each.mean = black;
    each.scale = 1 / (white - black);
  }
  return found;
}

std::optional<Recipe::Reordering> reordering_of(const FieldLayout& planes, const FieldLayout& field) {
  std::vector<StridedAxis> axes(field.axes.size());
  std::int64_t stride = size_of(planes.output);
  for (auto axis = planes.axes.rbegin(); axis != planes.axes.rend(); stride *= axis->extent, ++axis)
    axes[std::ranges::find(field.axes, axis->stored, &Axis::stored) - field.axes.begin()] = {
        axis->name, axis->extent, stride, {}};
  bool in_order = planes.output == field.output;
  for (const StridedAxis& axis : axes) {
    stride /= axis.extent;
    in_order = in_order && (axis.extent == 1 || axis.stride == stride);
  }
  if (field.positions_after)
    axes[0] = {'?', field.axes[0].extent, size_of(field.output), field.axes[0].indices};
  if (in_order && !field.positions_after) return std::nullopt;
  return Recipe::Reordering{axes, values_of(planes.output, field.output)};
}

const VectorChannels* vector_with(const std::vector<VectorChannels>& vectors, std::int64_t channel) {
  const auto found =
      std::ranges::find_if(vectors, [&](const auto& each) { return channel == each.y || channel == each.x; });
  return found == vectors.end() ? nullptr : &*found;
}

bool changes_sign(const VectorChannels& pair, std::int64_t channel, int orientation) {
  if (pair.kind == VectorChannels::Kind::diagonal) return false;
  if (pair.kind == VectorChannels::Kind::depth) return is_flipped(orientation, along_depth);
  if (pair.kind == VectorChannels::Kind::off_diagonal)
    return is_flipped(orientation, along_height) != is_flipped(orientation, along_width);
  return is_flipped(orientation, channel == pair.y ? along_height : along_width) !=
         ((orientation & transposed) != 0 && pair.y_up);
}

// Only for flips and quarter turns, under which a component has one source.
Recipe::Terms tensor_terms(const VectorChannels& pair, std::int64_t channel, const Matrix& turn) {
  const bool is_diagonal = pair.kind == VectorChannels::Kind::diagonal;
  return {static_cast<float>(turn[1][1] * (is_diagonal ? turn[1][1] : turn[2][2])),
          static_cast<float>(turn[1][2] * (is_diagonal ? turn[1][2] : turn[2][1])),
          pair.y + pair.x - channel};
}

Recipe made_again(const Recipe& recipe, FieldLayout field, const Box& box) {
  for (std::size_t i = 0; field.figures && i < field.scaling.size(); ++i) {
    const FileFigures& own = field.figures->at(box.segment_index());
    if (!own.mean.empty()) field.scaling[i].mean = own.mean[i % own.mean.size()];
    if (!own.std.empty()) field.scaling[i].scale = 1 / own.std[i % own.std.size()];
  }
  const Jitter any{.blur = recipe.jitter && recipe.jitter->filters ? std::optional(Range{}) : std::nullopt};
  return with_steps(recipe, field, recipe.resampling.has_value(), recipe.jitter ? &any : nullptr,
                    recipe.color.has_value());
}

}  // namespace

FieldLayout read_for(FieldLayout field) {
  if (!field.positions_after) return field;
  Axis& axis = field.axes[0];
  if (!axis.indices.empty()) axis.extent = std::ranges::max(std::exchange(axis.indices, {})) + 1;
  axis.dropped = false;
  if (axis.slides && !axis.taken) axis.start = 0;
  return field;
}

Recipe with_steps(Recipe recipe, const FieldLayout& field, bool resampled, const Jitter* jitter,
                  bool colored) {
  FieldLayout planes = read_for(field);
  const bool in_place = jitter != nullptr || colored;
  if (resampled || in_place) order_planes(planes, field, in_place);
  if (colored && field.black_and_white) recipe.color = coloring_of(planes, *field.black_and_white);
  recipe.stored = field.stored;
  recipe.padded = padded_type_of(field);
  recipe.pad = field.pad;
  recipe.axes = planes.axes;
  recipe.made = planes.output;
  recipe.vectors = field.vectors;
  recipe.scaling = planes.scaling;
  recipe.rules = field.rules;
  if (resampled) recipe.resampling = resampling_of(planes);
  if (jitter != nullptr) recipe.jitter = jittering_of(planes, *jitter);
  recipe.positions_after = field.positions_after;
  recipe.blank = field.blank;
  recipe.reordering = reordering_of(planes, field);
  if (field.type().varying != 0 || field.figures) recipe.varying = std::make_shared<const FieldLayout>(field);
  return recipe;
}

Recipe Recipe::sized(const Draw& draw, const Box& box) const {
  FieldLayout field = *varying;
  for (Axis& axis : field.axes) axis.extent = AxisMap(axis, draw, &box).extent;
  Recipe own = made_again(*this, std::move(field), box);
  own.varying = nullptr;
  own.orientations = 1 << orientation_in(draw);
  return own;
}

Recipe Recipe::with_figures_of(const Box& box) const { return made_again(*this, *varying, box); }

std::int64_t elements_of(const std::vector<Axis>& axes) {
  return std::accumulate(axes.begin(), axes.end(), std::int64_t{1},
                         [](std::int64_t count, const Axis& axis) { return count * axis.extent; });
}

Recipe::Moving Recipe::moving(int orientation, bool overhangs) const {
  std::vector<Axis> turned = axes;
  std::vector<Scaling> signs = scaling;
  if (orientation != upright && !vectors.empty()) {
    Axis& channels = *std::ranges::find(turned, 'C', &Axis::name);
    const bool swapped = (orientation & transposed) != 0;
    Shape indices(channels.extent);
    signs.resize(channels.extent, scaling[0]);
    for (std::int64_t i = 0; i < channels.extent; ++i) {
      const std::int64_t channel = indices[i] = channels.stored_index(i);
      const VectorChannels* const vector = vector_with(vectors, channel);
      if (vector == nullptr) continue;
      if (swapped) indices[i] = vector->y + vector->x - channel;
      if (changes_sign(*vector, channel, orientation)) signs[i] = signs[i].negated();
    }
    channels.indices = std::move(indices);
  }
  return {std::move(turned), values_of(overhangs ? padded : stored, made, std::move(signs), rules)};
}

Recipe::Terms Recipe::terms(std::int64_t channel, const Mapping& mapping) const {
  if (vectors.empty()) return {};
  channel = std::ranges::find(axes, 'C', &Axis::name)->stored_index(channel);
  const VectorChannels* const vector = vector_with(vectors, channel);
  if (vector == nullptr) return {};
  if (vector->kind == VectorChannels::Kind::depth)  // Nothing that has vectors is tilted.
    return {static_cast<float>(vector->pixels ? 1 / mapping.matrix[0][0] : mapping.turn[0][0])};
  if (vector->kind != VectorChannels::Kind::vector) return tensor_terms(*vector, channel, mapping.turn);
  const int along = channel == vector->y ? 1 : 2;
  const auto [z, y, x] = vector->pixels ? inverse_of(mapping.matrix)[along]
                                        : Lengths{0, mapping.turn[1][along], mapping.turn[2][along]};
  return {static_cast<float>(along == 1 ? y : x),
          static_cast<float>((along == 1 ? x : y) * (vector->y_up ? -1 : 1)),
          vector->y + vector->x - channel};
}

}  // namespace fastshard
