#include "fastshard/dataset/dataset.hpp"

#include "fastshard/store/chunk_costs.hpp"

namespace fastshard {
namespace {

DatasetOptions completed(DatasetOptions options, const ShardSet& shards) {
  if (options.window < 0 || options.stride < 1) {
    refuse("window and stride must be positive, got ", options.window, " and ", options.stride, '.');
  }
  std::map<std::string, std::string> layouts;
  for (const auto& [name, layout] : options.layouts)
    layouts[find_array(shards, name, "layout").name] = layout;
  options.layouts = std::move(layouts);
  if (options.sequences) {
    for (auto& [name, own] : std::exchange(options.sequences->boundaries, {}))
      options.sequences->boundaries[name.empty() ? name : find_array(shards, name, "sequences").name] =
          std::move(own);
  }
  if (options.fields.empty()) {
    for (const Array& array : shards.arrays()) options.fields.push_back({.array = array.name});
  }
  for (Field& field : options.fields) {
    if (field.positions_after) {
      field = {.array = field.array,
               .steps = field.steps,
               .dtype = DType::int64,
               .positions_after = field.positions_after};
    }
  }
  return options;
}

int rank_as_model(const FieldLayout& field) {
  if (std::ranges::any_of(field.axes, &Axis::is_open)) return 3;
  const bool has_steps =
      std::ranges::any_of(field.axes, [](const Axis& axis) { return axis.stored == 0 && !axis.dropped; });
  return has_steps || field.varies() ? 2 : 1;
}

// A filter reaches half of the coarser of two pixels, the stored one and the output's, beyond its patch.
void note_spills(const FieldLayout& field, SceneGrid& grid) {
  for (const Axis& axis : field.axes) {
    if (axis.cut < 0 || !axis.on_grid.placing || field.resample == Resample::nearest) continue;
    const double output = axis.shrink() / axis.on_grid.ratio.value();
    const auto note = [&](const Placing& placing) {
      for (const AxisPlace& place : placing.places) {
        const double stored = placing.spacing > 0 ? 1 : 1 / place.step;  // Pooling sees to a spacing.
        if (std::abs(output / stored - 1) > 1e-9) grid.note_spill(axis.name, std::max(output, stored) / 2);
      }
    };
    note(*axis.on_grid.placing);
    if (field.stack == nullptr) continue;
    for (const Stack::Member& member : field.stack->members())
      note(*member.on_grid[field.stack->axis_in(member, axis.stored) - 1].placing);
  }
}

}  // namespace

std::string text_of(const std::vector<TensorType>& types) {
  std::string text;
  for (const TensorType& type : types)
    text += concat(text.empty() ? "" : ", ", name_of(type.dtype), ' ', type.varying != 0 ? "up to " : "",
                   type.shape);
  return text;
}

bool go_together(std::span<const TensorType> first, std::span<const TensorType> second) {
  return std::ranges::equal(first, second, &TensorType::goes_with);
}

Dataset::Dataset(std::shared_ptr<const ShardSet> shards, DatasetOptions options)
    : options_(completed(std::move(options), *shards)),
      files_(std::move(shards), options_.read),
      arrays_(files_.shards(), options_.fields,
              options_.patches || options_.measures_pictures || options_.grid,
              options_.grid ? &options_.grid->array : nullptr),
      layouts_(options_.layouts, arrays_.read(), options_.patches ? &options_.patches->size : nullptr),
      scenes_(files_, layouts_, arrays_, options_.window, options_.stride, options_.sequences,
              options_.grid) {
  add_outputs();
  for (const Output& output : outputs_) {
    if (output.layout && scenes_.grid() != nullptr) note_spills(*output.layout, *scenes_.grid());
  }
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    if (outputs_[i].info >= Info::shape) outputs_[i].model = model_for(options_.fields[i]);
    outputs_[i].names_model = !options_.fields[i].array.empty();
  }
  shapes_ = shapes_of(scenes_, outputs_);
  for (std::size_t i = 0; i < outputs_.size(); ++i) outputs_[i].type = shapes_[i].type();
  const bool reads = std::ranges::count(outputs_, Info::none, &Output::info) > 0;
  files_.use(std::span(arrays()).first(reads ? arrays().size() : 0));
  // The function may hold on to the caller's objects.
  if (options_.patches) cutter_ = std::exchange(options_.patches->make, nullptr)(scenes_);
}

FieldLayout Dataset::layout_of(const Field& field, const std::string& label) {
  const std::vector<const Array*> arrays = arrays_.of(field, label);
  const Steps steps = scenes_.steps_of(*arrays[0]);
  if (field.arrays.empty()) return {field, *arrays[0], scenes_.axes_of(*arrays[0]), steps, label};
  for (const Array* array : arrays) {
    const Steps own = scenes_.steps_of(*array);
    if (own.window != steps.window || own.varying.has_value() != steps.varying.has_value())
      refuse(label, " cannot stack '", array->name, "' on '", arrays[0]->name,
             "': one has a row for each sequence.");
  }
  const Stack& stack = stacks_.emplace_back(arrays, scenes_, label);
  return {field, stack.array(), stack.axes(), steps, label};
}

// The first that fits, and without a name the first of those that vary, or else that have steps.
std::size_t Dataset::model_for(const Field& info) const {
  const std::string name = info.array.empty() ? "" : arrays_.find(info.array, "Info or Positions").name;
  std::pair<int, std::size_t> best{0, 0};
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const std::optional<FieldLayout>& field = outputs_[i].layout;
    if (field && field->positions_after && (info.info == Info::offsets || info.info == Info::longest)) {
      refuse(
          "Info('offsets') and Info('longest') know of samples, and not of the documents that "
          "Positions(after=) finds ",
          "within them. Make those the samples, with Sequences(after=), and pack them.");
    }
    if (!field || field->view != info.view || (info.steps && info.steps != options_.fields[i].steps))
      continue;
    const std::vector<const Array*> read = field->arrays();
    if (!name.empty() && std::ranges::count(read, name, &Array::name) == 0) continue;
    const int rank = rank_as_model(*field);
    if (rank > best.first) best = {rank, i};
  }
  if (best.first == 0) {
    refuse(info.info == Info::positions ? "Positions()" : "This Info", " describes a Field",
           name.empty() ? "" : concat(" of '", name, "'"), info.steps ? " with the same steps" : "",
           info.view != 0 || outputs_[0].view != 0 ? concat(" in view ", info.view) : "",
           ", and there is none. Add one.");
  }
  return best.second;
}

void Dataset::add_outputs() {
  for (const Field& field : options_.fields) {
    Output& output = outputs_.emplace_back(Output{.info = field.info, .view = field.view});
    if (field.info != Info::none) continue;
    const FieldLayout& layout = output.layout.emplace(layout_of(field, label_of(field, outputs_.size() - 1)));
    if (field.blended) output.blended = layout_of(*field.blended, layout.label);
    if (output.blended && layout.lies_between_pixels()) output.layout = output.blended;
    output.type = layout.type();
    if (layout.drawn_steps && std::ranges::count(step_ranges_, *layout.drawn_steps) == 0)
      step_ranges_.push_back(*layout.drawn_steps);
  }
  for (Output& output : outputs_) {
    if (output.info == Info::place) output.type.shape = {1 + std::max(scenes_.axes(), 1)};
    if (output.info == Info::folder && options_.folders.rows.total() != arrays()[0]->rows.total())
      refuse(
          "Info('folder') needs a folder for each row of the first field's array. Put a field of the files "
          "first.");
    if (output.info == Info::step && step_ranges_.empty())
      refuse(
          "Info('step') gives the step that a field draws, and none does. Give one steps=Range(low, high).");
    if (output.info == Info::step && step_ranges_.size() > 1) output.type.shape = {std::ssize(step_ranges_)};
    if (output.info != Info::matrix) continue;
    const std::optional<FieldLayout>& model = matrix_model(outputs_, output.view).layout;
    const std::int64_t axes = model ? std::ssize(model->spatial_axes()) : 0;
    output.type = {DType::float64, {axes, axes + 1}};
  }
}

std::vector<TensorType> Dataset::types() const {
  std::vector<TensorType> types;
  types.reserve(outputs_.size());
  for (const Output& output : outputs_) types.push_back(output.type);
  return types;
}

std::int64_t Dataset::chunk_samples() const {
  const auto is_table = [](const Array& array) {
    return array.chunked && array.segments[0].chunks->runs() != nullptr;
  };
  const auto bytes = [&](const Array* array) {
    const Boundaries* const own = is_table(*array) ? scenes_.boundaries_of(*array) : nullptr;
    const std::int64_t rows = own != nullptr && options_.window == 0 ? own->lengths().typical : 1;
    return arrays_.is_static(*array) ? 0 : array->row_bytes() * rows;
  };
  const Array& largest = **std::ranges::max_element(arrays(), {}, bytes);
  const std::int64_t rows = rows_in_chunk(largest);
  if (const std::optional<Varying> lengths = scenes_.steps_of(largest).varying) {
    return 1 + (is_table(largest) ? scenes_.boundaries_of(largest)->sequence_of(rows - 1)
                                  : (rows - 1) / lengths->typical);
  }
  if (rows == 1) return 1;
  return ((rows - 1) / options_.stride + 1) *
         (cutter_ ? std::max<std::int64_t>(cutter_->samples_per_scene(), 1) : 1);
}

std::uint64_t Dataset::fingerprint() const {
  std::uint64_t digest =
      digest_of(concat(shards().fingerprint(), ' ', size(), ' ', options_.window, ' ', options_.stride));
  if (scenes_.is_divided()) digest = digest_of(concat(scenes_.fingerprint()), digest);
  if (const SceneGrid* grid = scenes_.grid()) digest = digest_of(concat(grid->fingerprint()), digest);
  if (!cutter_) return digest;
  return digest_of(concat(layouts_.patch().letters, layouts_.patch().extents, cutter_->fingerprint()),
                   digest);
}

}  // namespace fastshard
