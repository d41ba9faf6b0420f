#pragma once

#include <map>

#include "fastshard/sample/field_layout.hpp"
#include "fastshard/storage/shard_reader.hpp"

namespace fastshard {

struct DatasetOptions {
  std::vector<Field> fields = {};                   // Empty for each array as it is stored.
  std::map<std::string, std::string> layouts = {};  // By array name; "" for the only array.
  std::int64_t window = 0;                          // Rows per sample; 0 for a single row.
  std::int64_t stride = 1;
  ReadOptions read = {};
};

// What is stored, and how a row becomes a sample. Immutable, and free of randomness.
class Dataset {
 public:
  struct Output {
    std::optional<FieldLayout> layout;  // Absent for the index.
    std::int64_t input = 0;
  };
  // Where one input of a sample lies.
  struct Place {
    const Segment* segment;
    std::int64_t segment_index;
    std::int64_t offset;
  };

  Dataset(std::shared_ptr<const ShardSet> shards, DatasetOptions options);

  std::int64_t size() const { return samples_.total(); }
  const ShardSet& shards() const { return *shards_; }
  const DatasetOptions& options() const { return options_; }
  const std::vector<Output>& outputs() const { return outputs_; }
  std::vector<TensorType> types() const;
  // The arrays that some field reads.
  const std::vector<const Array*>& inputs() const { return inputs_; }
  std::int64_t rows_per_sample() const { return std::max<std::int64_t>(options_.window, 1); }
  std::uint64_t fingerprint() const;
  ShardReader& reader() const { return reader_.get(*shards_, options_.read, used_files_); }
  const std::vector<std::int64_t>& used_files() const { return used_files_; }

  std::int64_t first_row(std::int64_t sample) const {
    if (options_.window == 0) return sample;
    const std::int64_t run = samples_.find(sample);
    return first_rows_[run] + (sample - samples_.start(run)) * options_.stride;
  }
  static Place locate(const Array& array, std::int64_t row) {
    const std::int64_t index = array.rows.find(row);
    const Segment& segment = array.segments[index];
    return {&segment, index, segment.offset + (row - array.rows.start(index)) * segment.row_stride};
  }
  // From a sample's first byte in the segment to its last.
  std::int64_t extent_in(const Segment& segment) const {
    return (rows_per_sample() - 1) * segment.row_stride + segment.row_extent;
  }

 private:
  void add_output(const Field& field, std::string label);
  void count_samples();

  std::shared_ptr<const ShardSet> shards_;
  DatasetOptions options_;
  std::vector<Output> outputs_;
  std::vector<const Array*> inputs_;
  std::vector<std::int64_t> used_files_;
  RangeIndex samples_;  // By runs of rows that cross no file's end.
  std::vector<std::int64_t> first_rows_;
  mutable PerProcess<ShardReader> reader_;
};

// The array of that name; the only one if `name` is empty. `argument` is what asked for it.
const Array& find_array(const ShardSet& shards, const std::string& name, std::string_view argument);

}  // namespace fastshard
