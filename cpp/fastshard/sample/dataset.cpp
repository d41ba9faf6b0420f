#include "fastshard/sample/dataset.hpp"

#include "fastshard/store/chunk_costs.hpp"

namespace fastshard {
namespace {

std::string label_of(const Field& field, std::size_t number) {
  return concat("Field ", number, field.array.empty() ? "" : concat(" ('", field.array, "')"));
}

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
    if (field.index) field.info = Info::index;
  }
  return options;
}

std::vector<const Array*> arrays_of(const std::vector<Field>& fields, const ShardSet& shards) {
  std::vector<const Array*> arrays;
  for (std::size_t number = 0; number < fields.size(); ++number) {
    if (fields[number].info != Info::none) continue;
    const Array* array = &find_array(shards, fields[number].array, label_of(fields[number], number));
    if (std::ranges::find(arrays, array) == arrays.end()) arrays.push_back(array);
  }
  if (arrays.empty()) arrays.push_back(shards.arrays().data());
  for (const Array* array : arrays) {
    if (!array->problem.empty())
      throw FormatError(array->problem +
                        (shards.arrays().size() > 1 ? " Or leave this array out with fields." : ""));
    if (array->segments.empty())
      refuse("The source has no rows: ", shards.files()[array->first_file].path,
             " and any other files are empty.");
  }
  return arrays;
}

}  // namespace

Dataset::Dataset(std::shared_ptr<const ShardSet> shards, DatasetOptions options)
    : options_(completed(std::move(options), *shards)),
      files_(std::move(shards), options_.read),
      arrays_(arrays_of(options_.fields, files_.shards())),
      layouts_(options_.layouts, arrays_, options_.patches ? &options_.patches->size : nullptr),
      scenes_(files_, layouts_, arrays_, options_.window, options_.stride) {
  add_outputs();
  std::vector<const Array*> read;
  for (const Output& output : outputs_) {
    if (output.layout) read.push_back(output.layout->array);
  }
  files_.use(read);
  // The function may hold on to the caller's objects.
  if (options_.patches) cutter_ = std::exchange(options_.patches->make, nullptr)(scenes_);
}

void Dataset::add_outputs() {
  std::pair<std::int64_t, bool> best{0, false};  // The most spatial axes, and then augmented.
  for (const Field& field : options_.fields) {
    Output& output = outputs_.emplace_back(Output{field.info});
    if (field.info != Info::none) continue;
    const Array& array = find_array(shards(), field.array, "Field");
    const FieldLayout& layout = output.layout.emplace(field, array, layouts_.of(array), options_.window,
                                                      label_of(field, outputs_.size() - 1));
    output.type = layout.type();
    const std::pair rank{std::ssize(layout.spatial_axes()), layout.augment};
    if (rank <= best) continue;
    best = rank;
    matrix_output_ = outputs_.size() - 1;
  }
  for (Output& output : outputs_) {
    if (output.info == Info::place) output.type.shape = {1 + std::max(scenes_.axes(), 1)};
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
  const std::int64_t rows = rows_in_chunk(**std::ranges::max_element(arrays_, {}, &Array::row_bytes));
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
