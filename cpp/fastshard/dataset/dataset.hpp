#pragma once

#include <list>
#include <map>

#include "fastshard/dataset/output.hpp"
#include "fastshard/dataset/stack.hpp"

namespace fastshard {

// What Info::folder gives for each run of rows.
struct Folders {
  RangeIndex rows = {};
  std::vector<std::int64_t> numbers = {};
};

struct DatasetOptions {
  std::vector<Field> fields = {};                   // Empty for each array as it is stored.
  std::map<std::string, std::string> layouts = {};  // By array name; "" for the only array.
  std::int64_t window = 0;                          // Rows per sample; 0 for a single row.
  std::int64_t stride = 1;
  std::optional<Sequences> sequences = {};
  ReadOptions read = {};
  std::optional<Cutting> patches = {};
  bool fixed = false;  // Patches, drawn steps and Info::seed are the same for every seed, epoch and visit.
  // What Info::index gives for each sample, if not its number.
  std::shared_ptr<const std::vector<std::int64_t>> indices = {};
  Folders folders = {};
  bool measures_pictures = false;  // Reads all their headers now, so that the types have their sizes.
  std::optional<GridOptions> grid = {};
  bool matrix_as_stored =
      false;  // Info::matrix counts from where the file does, on an axis that is reversed.
};

std::string text_of(const std::vector<TensorType>& types);
bool go_together(std::span<const TensorType> first, std::span<const TensorType> second);

// One visit to one sample.
struct Pick {
  std::int64_t dataset;
  std::int64_t sample;                     // In that dataset.
  std::int64_t number;                     // In all of the collection's datasets, laid end to end.
  std::optional<std::int64_t> visit = {};  // Tells apart the visits of one epoch, where there can be several.
  bool repeat = false;                     // It only fills up a batch.
};

// What is stored, and how it becomes samples. Immutable.
class Dataset {
 public:
  Dataset(std::shared_ptr<const ShardSet> shards, DatasetOptions options);
  Dataset(const Dataset&) = delete;
  Dataset& operator=(const Dataset&) = delete;

  std::int64_t size() const { return cutter_ ? cutter_->size() : scenes_.count(); }
  const ShardSet& shards() const { return files_.shards(); }
  const Files& files() const { return files_; }
  ShardReader& reader() const { return files_.reader(); }
  const DatasetOptions& options() const { return options_; }
  const Scenes& scenes() const { return scenes_; }
  const Cutter* cutter() const { return cutter_.get(); }  // Null without patches.
  // Those that some field reads, or else the source's first. Static ones come last.
  const std::vector<const Array*>& arrays() const { return arrays_.read(); }
  const std::vector<Output>& outputs() const { return outputs_; }
  const std::vector<OutputShape>& shapes() const { return shapes_; }  // These two without augmentation.
  std::vector<TensorType> types() const;
  // The distinct ones, in the order of the fields.
  const std::vector<StepRange>& step_ranges() const { return step_ranges_; }
  // How many consecutive samples share stored data, so that block shuffle should keep them together.
  std::int64_t neighbours() const {
    return cutter_ ? 2 * std::max<std::int64_t>(cutter_->samples_per_scene(), 1) : 1;
  }
  // How many share the chunks of its largest array. Each block that parts them decodes those again.
  std::int64_t chunk_samples() const;
  std::uint64_t fingerprint() const;

 private:
  FieldLayout layout_of(const Field& field, const std::string& label);
  void add_outputs();
  std::size_t model_for(const Field& info) const;

  DatasetOptions options_;
  Files files_;
  FieldArrays arrays_;
  Layouts layouts_;
  Scenes scenes_;
  std::list<Stack> stacks_;
  std::vector<Output> outputs_;
  std::vector<OutputShape> shapes_;
  std::vector<StepRange> step_ranges_;
  std::shared_ptr<const Cutter> cutter_;
};

}  // namespace fastshard
