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

}  // namespace

std::string text_of(const std::vector<TensorType>& types) {
  std::string text;
  for (const TensorType& type : types)
    text += concat(text.empty() ? "" : ", ", name_of(type.dtype), ' ', type.shape);
  return text;
}

Dataset::Dataset(std::shared_ptr<const ShardSet> shards, DatasetOptions options)
    : options_(completed(std::move(options), *shards)),
      files_(std::move(shards), options_.read),
      arrays_(files_.shards(), options_.fields),
      layouts_(options_.layouts, arrays_.read(), options_.patches ? &options_.patches->size : nullptr),
      scenes_(files_, layouts_, arrays_, options_.window, options_.stride) {
  add_outputs();
  const bool reads = std::ranges::count(outputs_, Info::none, &Output::info) > 0;
  files_.use(std::span(arrays()).first(reads ? arrays().size() : 0));
  // The function may hold on to the caller's objects.
  if (options_.patches) cutter_ = std::exchange(options_.patches->make, nullptr)(scenes_);
}

FieldLayout Dataset::layout_of(const Field& field, const std::string& label) {
  const std::vector<const Array*> arrays = arrays_.of(field, label);
  if (field.arrays.empty()) return {field, *arrays[0], layouts_.of(*arrays[0]), options_.window, label};
  const Stack& stack = stacks_.emplace_back(arrays, layouts_, label);
  return {field, stack.array(), stack.axes(), options_.window, label};
}

void Dataset::add_outputs() {
  std::pair<std::int64_t, bool> best{0, false};  // The most spatial axes, and then augmented.
  for (const Field& field : options_.fields) {
    Output& output = outputs_.emplace_back(Output{field.info});
    if (field.info != Info::none) continue;
    const FieldLayout& layout = output.layout.emplace(layout_of(field, label_of(field, outputs_.size() - 1)));
    output.type = layout.type();
    if (field.blended) output.blended = layout_of(*field.blended, layout.label);
    if (layout.drawn_steps && std::ranges::count(step_ranges_, *layout.drawn_steps) == 0)
      step_ranges_.push_back(*layout.drawn_steps);
    const std::pair rank{std::ssize(layout.spatial_axes()), layout.augment};
    if (rank <= best) continue;
    best = rank;
    matrix_output_ = outputs_.size() - 1;
  }
  for (Output& output : outputs_) {
    if (output.info == Info::place) output.type.shape = {1 + std::max(scenes_.axes(), 1)};
    if (output.info == Info::step && step_ranges_.empty())
      refuse(
          "Info('step') gives the step that a field draws, and none does. Give one steps=Range(low, high).");
    if (output.info == Info::step && step_ranges_.size() > 1) output.type.shape = {std::ssize(step_ranges_)};
    if (output.info != Info::matrix) continue;
    if (best.first == 0)
      refuse(
          "Info('matrix') describes the axes of a picture, volume or signal, and no Field has any. Add one, "
          "or check layout.");
    output.type = {DType::float64, {best.first, best.first + 1}};
  }
}

std::vector<TensorType> Dataset::types() const {
  std::vector<TensorType> types;
  types.reserve(outputs_.size());
  for (const Output& output : outputs_) types.push_back(output.type);
  return types;
}

std::int64_t Dataset::chunk_samples() const {
  const auto bytes = [&](const Array* array) { return arrays_.is_static(*array) ? 0 : array->row_bytes(); };
  const std::int64_t rows = rows_in_chunk(**std::ranges::max_element(arrays(), {}, bytes));
  if (rows == 1) return 1;
  return ((rows - 1) / options_.stride + 1) *
         (cutter_ ? std::max<std::int64_t>(cutter_->samples_per_scene(), 1) : 1);
}

std::uint64_t Dataset::fingerprint() const {
  const std::uint64_t digest =
      digest_of(concat(shards().fingerprint(), ' ', size(), ' ', options_.window, ' ', options_.stride));
  if (!cutter_) return digest;
  return digest_of(concat(layouts_.patch().letters, layouts_.patch().extents, cutter_->fingerprint()),
                   digest);
}

}  // namespace fastshard
