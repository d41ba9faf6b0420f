#include "fastshard/prepare/boundaries.hpp"

#include "fastshard/patches/question.hpp"
#include "fastshard/pipeline/loader.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t rows_at_once = 1 << 17;
constexpr std::int64_t scan_memory = std::int64_t{2} << 30;

std::shared_ptr<const Boundaries> in_equal_runs(const RangeIndex& files) {
  std::vector<std::int64_t> starts;
  for (std::int64_t file = 0; file < files.size(); ++file) {
    for (std::int64_t row = files.start(file); row < files.start(file + 1); row += rows_at_once)
      starts.push_back(row);
  }
  starts.push_back(files.total());
  return std::make_shared<const Boundaries>(std::move(starts));
}

class Finder {
 public:
  Finder(const ShardSet& shards, const Array& array, const Marker& marker)
      : shards_(shards), array_(array), marker_(marker) {}

  // They lie in one file, and follow those before.
  void add(std::span<const std::int64_t> values) {
    const std::int64_t file = array_.rows.find(row_);
    const bool starts_file = row_ == array_.rows.start(file);
    if (starts_file) start_at(row_);
    for (auto at = values.begin(); at != values.end(); ++at) {
      if (marker_.kind != Marker::Kind::ids) {
        at = std::find(at, values.end(), marker_.token);
        if (at == values.end()) break;
        is_marked_ = true;
      } else if (!ids_.empty() && ids_.back() == *at) {
        continue;
      } else {
        ids_.push_back(*at);
      }
      start_at(row_ + (at - values.begin()) + (marker_.kind == Marker::Kind::after ? 1 : 0));
    }
    row_ += std::ssize(values);
    if (row_ == array_.rows.start(file + 1)) end_file(shards_.files()[array_.segments[file].file].path);
  }

  Starts finish() {
    if (marker_.kind != Marker::Kind::ids && !is_marked_) {
      refuse("Sequences looks for the token ", marker_.token, ", and ",
             shards_.files()[array_.segments[0].file].path,
             " and any other files do not hold it. Check the token, the array and raw_dtype.");
    }
    start_at(row_);
    return std::move(starts_);
  }

 private:
  void start_at(std::int64_t row) {
    if (row > starts_.back()) starts_.push_back(row);
  }

  void end_file(const std::string& path) {
    std::ranges::sort(ids_);
    if (const auto twice = std::ranges::adjacent_find(ids_); twice != ids_.end()) {
      refuse("Sequences needs the rows of each id to be adjacent, and in ", path, " the id ", *twice,
             " comes back after others. Sort the rows by id, or give a table of ends.");
    }
    ids_.clear();
  }

  const ShardSet& shards_;
  const Array& array_;
  const Marker& marker_;
  Starts starts_{0};
  std::vector<std::int64_t> ids_;  // Of this file's sequences.
  std::int64_t row_ = 0;
  bool is_marked_ = false;
};

Starts scan_for(const std::shared_ptr<const ShardSet>& shards, const Array& array, const Marker& marker,
                int threads, const ScanProgress& progress) {
  const std::shared_ptr<const Boundaries> runs = in_equal_runs(array.rows);
  // Ids that are floats are compared by their bits.
  const DType type =
      marker.kind == Marker::Kind::ids && !is_integral(array.dtype) ? DType::float64 : DType::int64;
  const auto dataset = std::make_shared<const Dataset>(
      shards, DatasetOptions{.fields = {{.array = marker.array, .dtype = type}},
                             .sequences = Sequences{{{"", runs}}},
                             .read = {.io = Io::pread}});
  const Loader loader(
      Collection(dataset),
      {.threads = threads, .memory = scan_memory + (array.deflated ? shards->bytes() * 8 : 0)});
  Finder finder(*shards, array, marker);
  const auto stream = loader.read_epoch(0);
  double done = 0;
  while (const std::optional<Batch> batch = stream->next([&] { progress(done); })) {
    const Interval rows = runs->rows(batch->step);
    finder.add({reinterpret_cast<const std::int64_t*>(batch->buffers[0].get()),
                static_cast<std::size_t>(rows.extent)});
    done = static_cast<double>(rows.end()) / static_cast<double>(runs->total());
    if (batch->step % 256 == 255) progress(done);
  }
  return finder.finish();
}

}  // namespace

std::shared_ptr<const Boundaries> find_boundaries(const std::shared_ptr<const ShardSet>& shards,
                                                  const Marker& marker, const ScanOptions& options) {
  const Array& array = find_array(*shards, marker.array, "Sequences' array");
  if (!array.problem.empty()) throw FormatError(array.problem);
  if (array.segments.empty() || element_count(array.row_shape) != 1 || !array.uneven.empty() ||
      is_complex(array.dtype)) {
    refuse("Sequences needs an array with one real number in each row, and '", array.name, "' has ",
           array.rows.total(), " rows of ", name_of(array.dtype), ' ', array.row_shape,
           ". Name another with array=, or check sample_axis.");
  }
  Question question{
      concat("sequences ", static_cast<int>(marker.kind), ' ', marker.token, ' ', name_of(array.dtype)),
      !options.cache.folder.empty()};
  question.add(*shards, array, [&]() -> std::optional<std::string> {
    const std::optional<std::uint64_t> identity = identity_of(*shards, array);
    return identity ? std::optional(concat(*identity)) : std::nullopt;
  });
  const ScanProgress progress = options.progress ? options.progress : [](double) {};
  const auto scan = [&](const ScanProgress& report) {
    question.settle();
    return scan_for(shards, array, marker, options.threads, report);
  };
  return std::make_shared<const Boundaries>(
      question.may_be_kept ? options.cache.get_starts(question.text, scan, progress) : scan(progress));
}

}  // namespace fastshard
