// Each thread reads sections through a stream of its own, in batches that stay in its L2 cache between
// being assembled and being summed.
#include "fastshard/prepare/statistics.hpp"

#include <bit>
#include <cmath>
#include <mutex>

#include "fastshard/kernels/dispatch.hpp"
#include "fastshard/kernels/float_mode.hpp"
#include "fastshard/pipeline/loader.hpp"
#include "fastshard/prepare/label_counts.hpp"
#include "fastshard/storage/remote.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t batch_values = 1 << 17;
constexpr std::int64_t min_section_steps = 16;
constexpr std::int64_t max_moments = 1 << 18;  // Of all sections, unless the channels alone are that many.

// A field's batches are shaped (any, channels, inner).
struct Channels {
  DType dtype;
  std::int64_t values;  // Per sample.
  std::int64_t count = 1;
  std::int64_t inner = 1;

  bool operator==(const Channels&) const = default;
};

std::vector<Channels> channels_of(const Dataset& dataset) {
  std::vector<Channels> fields;
  for (const Dataset::Output& output : dataset.outputs()) {
    const TensorType& type = output.type;
    Channels& field = fields.emplace_back(Channels{type.dtype, element_count(type.shape)});
    if (!output.layout) continue;
    if (is_complex(type.dtype)) {
      refuse(output.layout->label, " is complex, so it has no minimum or maximum. Leave it out with fields.");
    }
    for (const Axis& axis : output.layout->axes) {
      field.inner = axis.name == 'C' ? 1 : field.inner * axis.extent;
      if (axis.name == 'C') field.count = axis.extent;
    }
  }
  return fields;
}

// Every thread may be in another compressed member, and all of those must stay inflated.
std::int64_t threads_that_fit(const View& view, const StatisticsOptions& options) {
  const Assembler assembler(view, {}, select_kernels(), AccessPattern{});
  const std::int64_t each =
      (32 << 20) + 4 * assembler.costs().sample_bytes + assembler.costs().least_cache_bytes;
  return std::clamp<std::int64_t>(options.memory / each, 1, std::max(options.threads, 1));
}

float from_float16(std::uint16_t bits) {
  const std::uint32_t magnitude = (bits & 0x7FFFU) << 13;
  const std::uint32_t special = magnitude >= 0x0F800000 ? 0x7F800000 : 0;  // Infinity or NaN.
  const auto scaled = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) * 0x1p112F);
  return std::bit_cast<float>(scaled | special | (bits & 0x8000U) << 16);
}

// Sums the batches of one thread.
class Worker {
 public:
  Worker(const std::vector<Channels>& fields, const StatisticsOptions& options)
      : fields_(fields), options_(options), labels_(fields.size()) {}

  const std::vector<LabelCounts>& labels() const { return labels_; }

  void add(const Batch& batch, std::span<Moments> moments) {
    const DefaultFloatMode mode;
    for (std::size_t field = 0; field < fields_.size(); ++field) {
      const Piece piece{field, batch.buffers[field].get(),
                        static_cast<std::size_t>(batch.size * fields_[field].values),
                        moments.first(fields_[field].count)};
      add_piece(piece);
      moments = moments.subspan(fields_[field].count);
    }
  }

 private:
  struct Piece {
    std::size_t field;
    const void* data;
    std::size_t size;
    std::span<Moments> moments;
  };

  void add_piece(const Piece& piece) {
    switch (fields_[piece.field].dtype) {
      case DType::boolean:
        return widen<std::uint8_t>(piece, floats_, [](std::uint8_t byte) { return byte != 0; });
      case DType::int8:
        return widen<std::int8_t>(piece, floats_);
      case DType::uint8:
        return widen<std::uint8_t>(piece, floats_);
      case DType::int16:
        return widen<std::int16_t>(piece, floats_);
      case DType::uint16:
        return widen<std::uint16_t>(piece, floats_);
      case DType::int32:
        return widen<std::int32_t>(piece, doubles_);
      case DType::uint32:
        return widen<std::uint32_t>(piece, doubles_);
      case DType::int64:
        return widen<std::int64_t>(piece, doubles_);
      case DType::uint64:
        return widen<std::uint64_t>(piece, doubles_);
      case DType::float16:
        return widen<std::uint16_t>(piece, floats_, [](std::uint16_t bits) { return from_float16(bits); });
      case DType::bfloat16:
        return widen<std::uint16_t>(piece, floats_,
                                    [](std::uint32_t bits) { return std::bit_cast<float>(bits << 16); });
      case DType::float32:
        return sum(piece, static_cast<const float*>(piece.data));
      default:
        return sum(piece, static_cast<const double*>(piece.data));
    }
  }

  template <class Stored, class Wide, class Decode = std::identity>
  void widen(const Piece& piece, std::vector<Wide>& wide, Decode decode = {}) {
    if (wide.size() < piece.size) wide.resize(piece.size);
    const auto* stored = static_cast<const Stored*>(piece.data);
    std::transform(stored, stored + piece.size, wide.begin(),
                   [&](Stored value) { return static_cast<Wide>(decode(value)); });
    sum(piece, wide.data());
  }

  template <class T>
  void sum(const Piece& piece, const T* data) {
    const StatisticsOptions::PerField& wanted = options_.fields[piece.field];
    const std::span<const T> values(data, piece.size);
    accumulate(values, fields_[piece.field].inner, wanted.nodata, piece.moments);
    if (wanted.count_labels) labels_[piece.field].add(values, wanted.nodata);
  }

  const std::vector<Channels>& fields_;
  const StatisticsOptions& options_;
  std::vector<LabelCounts> labels_;
  std::vector<float> floats_;
  std::vector<double> doubles_;
};

}  // namespace

PartialStatistics summarise(const View& view, const StatisticsOptions& options,
                            const std::function<void(std::int64_t)>& progress) {
  const std::vector<Channels> fields = channels_of(*view.datasets().at(0));
  for (const auto& dataset : view.datasets()) {
    if (channels_of(*dataset) != fields)
      refuse("Joined datasets must agree in their fields' types, shapes and layouts.");
  }
  if (options.fields.size() != fields.size() || options.rank < 0 || options.rank >= options.world_size) {
    refuse("Statistics need options for each of ", fields.size(),
           " fields, and a rank below the world size.");
  }
  PartialStatistics result{{}, {}, decltype(result.labels)(fields.size())};
  std::int64_t channels = 0;
  std::int64_t values = 0;
  for (const Channels& field : fields) {
    result.channels.push_back(field.count);
    channels += field.count;
    values += field.values;
  }
  if (view.size() == 0) return result;
  const LoaderOptions reading{.batch_size = std::max<std::int64_t>(1, batch_values / values),
                              .threads = 0,
                              .memory = options.memory,
                              .streams = static_cast<int>(threads_that_fit(view, options))};
  const Loader loader(view, reading);
  const std::shared_ptr<const EpochPlan> plan = loader.plan(0);
  const std::int64_t sections = std::clamp<std::int64_t>(
      plan->steps() / min_section_steps, 1, std::clamp<std::int64_t>(max_moments / channels, 16, 4096));
  const std::int64_t first = sections * options.rank / options.world_size;
  const std::int64_t end = sections * (options.rank + 1) / options.world_size;
  result.moments.resize((end - first) * channels);

  std::atomic<std::int64_t> next = first;
  std::atomic<std::int64_t> samples = 0;
  std::atomic<bool> failed = false;
  std::mutex mutex;
  const std::thread::id caller = std::this_thread::get_id();
  const auto work = [&] {
    Worker worker(fields, options);
    for (std::int64_t section = next++; section < end && !failed; section = next++) {
      std::vector<Moments> moments(channels);  // Apart from the others', so that no cache line is shared.
      const auto stream =
          loader.start({plan, plan->steps() * section / sections, plan->steps() * (section + 1) / sections});
      for (std::int64_t step = 0; !failed; ++step) {
        if (progress && step % 64 == 0 && std::this_thread::get_id() == caller) progress(samples);
        const std::optional<Batch> batch = stream->next();
        if (!batch) break;
        worker.add(*batch, moments);
        samples += batch->size;
      }
      std::ranges::copy(moments, result.moments.begin() + (section - first) * channels);
    }
    const std::lock_guard lock(mutex);
    for (std::size_t field = 0; field < fields.size(); ++field)
      worker.labels()[field].add_to(result.labels[field]);
  };
  const std::int64_t threads = std::min<std::int64_t>(reading.streams, end - first);
  Executor(static_cast<int>(threads)).run(threads, [&](std::int64_t) {
    const StopWaiting stoppable(failed);
    try {
      work();
    } catch (...) {
      if (!failed.exchange(true)) throw;  // Later ones may only be the result of the first.
    }
  });
  return result;
}

std::vector<Moments> merge_sections(std::span<const Moments> moments, std::size_t channels) {
  const DefaultFloatMode mode;
  std::vector<Moments> merged(channels);
  for (std::size_t at = 0; at < moments.size(); ++at) merged[at % channels].merge(moments[at]);
  return merged;
}

}  // namespace fastshard
