// Each thread reads sections through a stream of its own, in batches that stay in its L2 cache between
// being assembled and being summed.
#include "fastshard/prepare/statistics.hpp"

#include <mutex>

#include "fastshard/files/remote.hpp"
#include "fastshard/kernels/dispatch.hpp"
#include "fastshard/kernels/float_mode.hpp"
#include "fastshard/pipeline/loader.hpp"
#include "fastshard/prepare/column.hpp"
#include "fastshard/prepare/label_counts.hpp"
#include "fastshard/prepare/measured.hpp"
#include "fastshard/prepare/narrowing.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t batch_values = 1 << 17;
constexpr std::int64_t min_section_steps = 16;
constexpr std::int64_t fed_ahead = 8;          // Batches.
constexpr std::int64_t max_moments = 1 << 18;  // Of all sections, unless the channels alone are that many.

// A field's batches are shaped (any, channels, inner).
struct Channels {
  DType dtype;
  std::int64_t values;  // Per sample.
  std::int64_t count = 1;
  std::int64_t inner = 1;

  bool operator==(const Channels&) const = default;
};

std::vector<Channels> channels_of(std::span<const Output> outputs) {
  std::vector<Channels> fields;
  for (const Output& output : outputs) {
    const TensorType& type = output.type;
    Channels& field = fields.emplace_back(Channels{type.dtype, element_count(type.shape)});
    if (!output.layout) continue;
    if (is_complex(type.dtype)) {
      refuse(output.layout->label, " is complex, so it has no minimum or maximum. Leave it out with fields.");
    }
    const FieldLayout& layout = *output.layout;
    for (const Axis& axis : layout.axes) {
      field.inner = axis.name == 'C' ? 1 : field.inner * axis.extent;
      if (axis.name == 'C') field.count = axis.extent;
      if (axis.name == 'C' && axis.varying && axis.is_open())
        refuse(layout.label, " has another number of channels in each sample. Name its axes with layout.");
    }
  }
  return fields;
}

// With the extents of one sample.
std::vector<Output> outputs_of(const Dataset& dataset, std::int64_t sample) {
  std::vector<Output> outputs(dataset.outputs().size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (const auto& layout = dataset.outputs()[i].layout)
      outputs[i].layout = sized_for(*layout, dataset.scenes(), sample);
    outputs[i].type = {dataset.outputs()[i].type.dtype, dataset.shapes()[i].of(sample)};
  }
  return outputs;
}

// How a collection's samples come.
struct Form {
  Form(const Collection& collection, const StatisticsOptions& options)
      : fields(channels_of(measured_outputs(*collection.datasets().at(0)))) {
    const auto are_alike = [](const Channels& first, const Channels& second) {
      return first.dtype == second.dtype && first.count == second.count;
    };
    for (const auto& dataset : collection.datasets()) {
      const std::vector<Output> outputs = measured_outputs(*dataset);
      const std::vector<Channels> own = channels_of(outputs);
      const bool varies = std::ranges::any_of(dataset->types(), &TensorType::varying) ||
                          std::ranges::any_of(collection.datasets()[0]->types(), &TensorType::varying);
      is_even = is_even && (varies ? std::ranges::equal(own, fields, are_alike) : own == fields);
      footprints.push_back(footprints_of(outputs));
      const auto is_fixed = [](const Output& output) { return output.type.varying == 0; };
      if (options.joint && std::ranges::all_of(outputs, is_fixed))
        joint_masks.emplace_back(*dataset, outputs);
    }
    for (const OutputShape& shape : collection.datasets()[0]->shapes())
      values += shape.typical_bytes() / size_of(shape.type().dtype);
  }
  // Of one sample, whose shape is its own. Its footprints serve for every dataset.
  Form(const Dataset& dataset, std::int64_t sample, const StatisticsOptions& options) {
    const std::vector<Output> outputs = outputs_of(dataset, sample);
    fields = channels_of(outputs);
    footprints = {footprints_of(outputs)};
    if (options.joint) joint_masks.emplace_back(dataset, outputs);
  }

  std::vector<Channels> fields;
  bool is_even = true;
  std::int64_t values = 0;                         // In a typical sample.
  std::vector<std::vector<Footprint>> footprints;  // This and the next by dataset.
  std::vector<JointMask> joint_masks;
};

// What all threads share.
struct Survey {
  Survey(const Collection& given, const StatisticsOptions& wanted, Form form)
      : collection(given.drawn({})),
        options(wanted),
        whole(std::move(form)),
        coverage(Coverage::of(given)),
        narrow_collection(coverage ? narrowed(*coverage) : std::nullopt) {
    if (narrow_collection) narrow.emplace(*narrow_collection, options);
    if (narrow && !narrow->is_even) {
      narrow.reset();
      narrow_collection.reset();
    }
  }

  Collection collection;
  const StatisticsOptions& options;
  Form whole;
  std::unique_ptr<const Coverage> coverage;     // Null if everything counts.
  std::optional<Collection> narrow_collection;  // Read in place of `collection`, by the samples' numbers.
  std::optional<Form> narrow;
};

// Every thread may be in another compressed member, and all of those must stay inflated.
std::int64_t threads_that_fit(const Survey& survey) {
  const Assembler assembler(survey.collection, {}, select_kernels(), AccessPattern{});
  const std::int64_t masked = survey.coverage || survey.options.joint ? survey.whole.values * 8 : 0;
  const std::int64_t each =
      (32 << 20) + 4 * assembler.costs().sample_bytes + assembler.costs().least_cache_bytes + masked;
  return std::clamp<std::int64_t>(survey.options.memory / each, 1, std::max(survey.options.threads, 1));
}

// Sums the batches of one thread.
class Worker {
 public:
  explicit Worker(const Survey& survey)
      : survey_(survey), columns_(survey.whole.fields.size()), labels_(columns_.size()) {
    if (survey.coverage) cursor_.emplace(*survey.coverage);
    for (const StatisticsOptions::PerField& field : survey.options.fields) nodata_.push_back(field.nodata);
  }

  const std::vector<LabelCounts>& labels() const { return labels_; }

  // The batch holds the collection's samples from `first` on.
  void add(const Batch& batch, std::int64_t first, std::span<Moments> moments) {
    if (batch.layout) return add_apart(batch, *batch.layout, first, moments);
    data_.clear();
    for (const Buffer& buffer : batch.buffers) data_.push_back(buffer.get());
    add_samples(survey_.narrow ? *survey_.narrow : survey_.whole, first, batch.size, moments);
    for (const std::int64_t index : std::exchange(lacking_, {})) add_alone(index, moments);
  }

 private:
  void add_apart(const Batch& batch, const BatchLayout& layout, std::int64_t first,
                 std::span<Moments> moments) {
    data_.resize(batch.buffers.size());
    Form quick = survey_.whole;
    for (std::int64_t sample = 0; sample < batch.size; ++sample) {
      const Pick& pick = layout.picks().drawn[sample];
      const Dataset& dataset = *survey_.collection.datasets()[pick.dataset];
      for (std::size_t field = 0; field < data_.size(); ++field) {
        const auto& [offset, shape] = layout.tensors(field)[sample];
        const std::vector<Axis>& axes = dataset.shapes()[field].axes();
        data_[field] = batch.buffers[field].get() + offset;
        quick.fields[field].values = element_count(shape);
        quick.fields[field].inner = 1;
        for (std::size_t end = axes.size();
             quick.fields[field].count > 1 && end > 0 && axes[end - 1].name != 'C'; --end)
          quick.fields[field].inner *= shape[end - 1];
      }
      cursor_ || survey_.options.joint
          ? add_samples(Form(dataset, pick.sample, survey_.options), first + sample, 1, moments)
          : add_samples(quick, first + sample, 1, moments);
    }
  }

  void add_alone(std::int64_t index, std::span<Moments> moments) {
    const Assembler& assembler = survey_.coverage->assembler();
    alone_.resize(data_.size());
    for (std::size_t field = 0; field < data_.size(); ++field) {
      alone_[field].resize(assembler.types()[field].bytes());
      data_[field] = alone_[field].data();
    }
    assembler.read({&index, 1}, data_, epoch_key(0, 0, Purpose::augmentation));
    add_samples(survey_.whole, index, 1, moments);
  }

  void add_samples(const Form& form, std::int64_t first, std::int64_t count, std::span<Moments> moments) {
    const DefaultFloatMode mode;
    for (std::size_t field = 0; field < columns_.size(); ++field)
      columns_[field].load(data_[field], form.fields[field].dtype, count, form.fields[field].values);
    if (survey_.options.joint) mask_jointly(form, first, count);
    for (std::int64_t sample = 0; cursor_ && sample < count; ++sample)
      keep_contributions(*cursor_, form, first + sample, sample);
    for (std::size_t field = 0; field < columns_.size(); ++field) {
      const Channels& channels = form.fields[field];
      Column& column = columns_[field];
      if (!cursor_) column.add({false, 0, count * channels.values, channels.inner});
      for (const Column::Stretch& stretch : column.stretches()) {
        if (stretch.size == 0) continue;
        const auto sum = [&]<class T>(std::span<T> kept) {
          const std::span<const T> values = kept;
          accumulate(values, stretch.inner, nodata_[field], moments.first(channels.count));
          if (survey_.options.fields[field].count_labels) labels_[field].add(values, nodata_[field]);
        };
        std::visit(sum, column.reals_of(stretch));
      }
      moments = moments.subspan(channels.count);
    }
  }

  void mask_jointly(const Form& form, std::int64_t first, std::int64_t count) {
    const auto dataset_at = [&](std::int64_t at) {
      return form.joint_masks.size() == 1 ? 0 : survey_.collection.pick(first + at).dataset;
    };
    std::vector<Reals> values(columns_.size());
    for (std::int64_t start = 0, end = 0; start < count; start = end) {
      const std::int64_t dataset = dataset_at(end++);
      while (end < count && dataset_at(end) == dataset) ++end;
      for (std::size_t field = 0; field < values.size(); ++field)
        values[field] = columns_[field].samples(start, end - start);
      form.joint_masks[dataset].apply(values, nodata_, end - start, masks_);
    }
  }

  void keep_contributions(CoverageCursor& cursor, const Form& form, std::int64_t index, std::int64_t sample) {
    const std::vector<Footprint>& footprints =
        form.footprints[cursor.move_to(index) % form.footprints.size()];
    const std::vector<Contribution>& contributions = cursor.contributions();
    const auto shows = [](const Footprint& footprint, const Contribution& contribution) {
      return holds(footprint.steps(), contribution);
    };
    if (survey_.narrow && &form != &survey_.whole && !std::ranges::equal(footprints, contributions, shows)) {
      lacking_.push_back(index);
      return;
    }
    for (std::size_t field = 0; field < columns_.size(); ++field)
      columns_[field].keep(sample, footprints[field], contributions[field]);
  }

  const Survey& survey_;
  std::vector<Column> columns_;
  std::vector<LabelCounts> labels_;
  std::vector<double> nodata_;
  std::optional<CoverageCursor> cursor_;
  JointMask::Masks masks_;
  std::vector<std::byte*> data_;
  std::vector<std::int64_t> lacking_;  // Samples that count with more steps than the narrow ones.
  std::vector<std::vector<std::byte>> alone_;
};

// The batches of one section.
class Section {
 public:
  Section(const Survey& survey, const Loader& loader, const Route& route)
      : survey_(survey),
        route_(route),
        fed_(route.first_step),
        stream_(loader.start(survey.narrow ? Route{} : route)) {}

  // With the index of its first sample.
  std::optional<std::pair<Batch, std::int64_t>> next() {
    const EpochPlan& plan = *route_.plan;
    for (; survey_.narrow && fed_ < std::min(route_.end_step.value_or(0), route_.first_step + fed_ahead);
         ++fed_) {
      std::vector<std::int64_t> numbers;
      for (std::int64_t index = plan.start_of(fed_), end = plan.start_of(fed_ + 1); index < end; ++index)
        numbers.push_back(survey_.collection.pick(index).number);
      stream_->feed(std::move(numbers), 0, fed_, -1);
    }
    std::optional<Batch> batch = stream_->next();
    if (!batch) return std::nullopt;
    return std::pair(std::move(*batch), plan.start_of(route_.first_step++));
  }

 private:
  const Survey& survey_;
  Route route_;
  std::int64_t fed_;
  std::unique_ptr<Stream> stream_;
};

Form checked_form(const Collection& collection, const StatisticsOptions& options) {
  if (collection.rows().length > 0)
    refuse("Statistics count stored values, so give them the datasets before they are packed.");
  Form form(collection, options);
  if (!form.is_even) refuse("Joined datasets must agree in their fields' types, shapes and layouts.");
  if (options.fields.size() != form.fields.size() || options.rank < 0 || options.rank >= options.world_size) {
    refuse("Statistics need options for each of ", form.fields.size(),
           " fields, and a rank below the world size.");
  }
  return form;
}

}  // namespace

PartialStatistics summarise(const Collection& collection, const StatisticsOptions& options,
                            const std::function<void(std::int64_t)>& progress) {
  Form form = checked_form(collection, options);
  const std::vector<Channels> fields = form.fields;
  PartialStatistics result{{}, {}, decltype(result.labels)(fields.size())};
  std::int64_t channels = 0;
  for (const Channels& field : fields) {
    result.channels.push_back(field.count);
    channels += field.count;
  }
  if (collection.size() == 0) return result;
  const Survey survey(collection, options, std::move(form));
  const std::int64_t values = (survey.narrow ? *survey.narrow : survey.whole).values;
  std::int64_t largest = 1;
  for (const Channels& field : (survey.narrow ? *survey.narrow : survey.whole).fields)
    largest += field.values;
  const LoaderOptions reading{
      .batch_size = std::max<std::int64_t>(1, std::min(batch_values / values, batch_values * 64 / largest)),
      .threads = 0,
      .memory = options.memory,
      .streams = static_cast<int>(threads_that_fit(survey)),
      .collation = {.apart = true}};
  const Loader loader(survey.narrow_collection.value_or(collection), reading);
  const auto plan =
      survey.narrow ? std::make_shared<const EpochPlan>(Order{.samples = collection.size(), .shuffle = false},
                                                        0, Batching{1, reading.batch_size, reading.tail}, 0)
                    : loader.plan(0);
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
    Worker worker(survey);
    for (std::int64_t section = next++; section < end && !failed; section = next++) {
      std::vector<Moments> moments(channels);  // Apart from the others', so that no cache line is shared.
      Section batches(survey, loader,
                      {plan, plan->steps() * section / sections, plan->steps() * (section + 1) / sections});
      for (std::int64_t step = 0; !failed; ++step) {
        if (progress && step % 64 == 0 && std::this_thread::get_id() == caller) progress(samples);
        const auto batch = batches.next();
        if (!batch) break;
        worker.add(batch->first, batch->second, moments);
        samples += batch->first.size;
      }
      std::ranges::copy(moments, result.moments.begin() + (section - first) * channels);
    }
    const std::lock_guard lock(mutex);
    for (std::size_t field = 0; field < fields.size(); ++field)
      worker.labels()[field].add_to(result.labels[field]);
  };
  const std::int64_t threads = std::min<std::int64_t>(reading.streams, end - first);
  Executor::run(static_cast<int>(threads), threads, [&](std::int64_t) {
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
