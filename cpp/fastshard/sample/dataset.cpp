#include "fastshard/sample/dataset.hpp"

#include <set>

namespace fastshard {

const Array& find_array(const ShardSet& shards, const std::string& name, std::string_view argument) {
  std::string names;
  for (const Array& array : shards.arrays()) {
    if (array.name == name || (name.empty() && shards.arrays().size() == 1)) return array;
    names += concat(names.empty() ? "'" : ", '", array.name, "'");
  }
  if (name.empty()) refuse(argument, " must name one of the arrays ", names, '.');
  if (names == "''")
    refuse(argument, " names the array '", name,
           "', but the source has one unnamed array. Leave the name out.");
  refuse(argument, " names the array '", name, "', but the source has only ", names, '.');
}

Dataset::Dataset(std::shared_ptr<const ShardSet> shards, DatasetOptions options)
    : shards_(std::move(shards)), options_(std::move(options)) {
  if (options_.window < 0 || options_.stride < 1) {
    refuse("window and stride must be positive, got ", options_.window, " and ", options_.stride, '.');
  }
  std::map<std::string, std::string> layouts;
  for (const auto& [name, layout] : options_.layouts)
    layouts[find_array(*shards_, name, "layout").name] = layout;
  options_.layouts = std::move(layouts);
  if (options_.fields.empty()) {
    for (const Array& array : shards_->arrays()) options_.fields.push_back({.array = array.name});
  }
  for (const Field& field : options_.fields) {
    const std::string array = field.array.empty() ? "" : concat(" ('", field.array, "')");
    add_output(field, concat("Field ", outputs_.size(), array));
  }
  count_samples();
  std::set<std::int64_t> used;
  for (const Array* array : inputs_) {
    for (const Segment& segment : array->segments) used.insert(segment.file);
  }
  used_files_.assign(used.begin(), used.end());
}

void Dataset::add_output(const Field& field, std::string label) {
  Output& output = outputs_.emplace_back();
  if (field.index) return;
  const Array& array = find_array(*shards_, field.array, label);
  if (!array.problem.empty()) {
    throw FormatError(array.problem +
                      (shards_->arrays().size() > 1 ? " Or leave this array out with fields." : ""));
  }
  if (array.segments.empty()) {
    refuse("The source has no rows: ", shards_->files()[0].path, " and any other files are empty.");
  }
  output.input = std::ranges::find(inputs_, &array) - inputs_.begin();
  if (output.input == std::ssize(inputs_)) inputs_.push_back(&array);
  const auto layout = options_.layouts.find(array.name);
  output.layout.emplace(field, array, layout == options_.layouts.end() ? "" : layout->second, options_.window,
                        std::move(label));
}

void Dataset::count_samples() {
  const Array& first = inputs_.empty() ? shards_->arrays()[0] : *inputs_[0];
  if (!first.problem.empty()) throw FormatError(first.problem);
  const std::int64_t rows = first.rows.total();
  std::set<std::int64_t> ends{rows};
  for (const Array& array : shards_->arrays()) {
    const bool used = std::ranges::find(inputs_, &array) != inputs_.end();
    if (used && array.rows.total() != rows) {
      refuse("Named arrays need equal totals, but '", first.name, "' has ", rows, " rows and '", array.name,
             "' has ", array.rows.total(), ". Look for a missing file, or leave one out with fields.");
    }
    if (options_.window == 0 || !array.problem.empty() || array.rows.total() != rows) continue;
    for (std::int64_t i = 1; i < array.rows.size(); ++i) ends.insert(array.rows.start(i));
  }
  std::int64_t start = 0;
  std::int64_t longest = 0;
  for (const std::int64_t end : ends) {
    if (end - start >= rows_per_sample()) {
      samples_.append(options_.window == 0 ? rows : (end - start - options_.window) / options_.stride + 1);
      first_rows_.push_back(start);
    }
    longest = std::max(longest, end - start);
    start = end;
  }
  if (size() == 0) {
    refuse("There are no samples: one needs ", rows_per_sample(), " rows, and the longest file has ", longest,
           ". A window crosses no file's end, so choose a shorter window.");
  }
}

std::vector<TensorType> Dataset::types() const {
  std::vector<TensorType> types;
  types.reserve(outputs_.size());
  for (const Output& output : outputs_) types.push_back(output.layout ? output.layout->type() : TensorType{});
  return types;
}

std::uint64_t Dataset::fingerprint() const {
  return digest_of(concat(shards_->fingerprint(), ' ', size(), ' ', options_.window, ' ', options_.stride));
}

}  // namespace fastshard
