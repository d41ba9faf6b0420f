#include "fastshard/assembly/gpu_plan.hpp"

#include "fastshard/cuda/job_writer.hpp"
#include "fastshard/cuda/launcher.hpp"
#include "fastshard/kernels/float_mode.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t mebibyte = 1 << 20;
constexpr std::int64_t max_fill_bytes = 64 * mebibyte;
constexpr std::int64_t max_slab_bytes = 8 * mebibyte;
// What one unusually large sample may add, in bytes and in typical samples.
constexpr std::int64_t max_outlier_bytes = 64 * mebibyte;
constexpr std::int64_t max_outlier_samples = 32;
constexpr std::int64_t copy_task_bytes = 256;  // To copy or settle an output.
constexpr std::int64_t held_batches = 2;

std::int64_t rounded_up(std::int64_t bytes, std::int64_t unit) { return (bytes + unit - 1) / unit * unit; }

// As torch's allocator may round it.
std::int64_t as_allocated(std::int64_t bytes) {
  return rounded_up(bytes, bytes > mebibyte ? 2 * mebibyte : 512);
}

template <class Visit>
void for_each_input(const Recipe& recipe, const Visit& visit) {
  if (recipe.members.empty()) visit(recipe.input);
  for (const Recipe::Member& member : recipe.members) visit(member.input);
}

}  // namespace

GpuPlan::GpuPlan(const Assembler& assembler, const GpuOptions& options, std::int64_t rows,
                 std::int64_t host_memory)
    : assembler_(assembler), options_(options), rows_(rows) {
  cuda::require_kernels();
  if (assembler.form().collation().apart)
    refuse("A GPU makes whole batches, and not samples that come apart.");
  const DefaultFloatMode mode;
  choose_outputs();
  std::map<std::uint64_t, std::size_t> proofs;
  for (const auto& prepared : assembler.prepared_datasets()) {
    OfDataset& own = datasets_[prepared.get()];
    compile(*prepared, own, proofs);
    choose_arrays(*prepared, own);
    for (const auto& [most, typical] : {std::pair(&typical_, true), std::pair(&worst_, false)}) {
      const Needs needs = needs_of(*prepared, own, typical);
      *most = {std::max(most->bytes, needs.bytes), std::max(most->scratch_bytes, needs.scratch_bytes)};
    }
  }
  for (const PreparedDataset* prepared : assembler.prepared_of()) of_dataset_.push_back(&datasets_[prepared]);
  proven = std::vector<std::atomic<bool>>(proofs.size() * proofs_of_recipe);
  share_out(host_memory);
}

void GpuPlan::note(const std::string& text) {
  if (std::ranges::count(notes_, text) == 0) notes_.push_back(text);
}

// An output has one maker, whatever dataset and draw a sample has.
void GpuPlan::choose_outputs() {
  for (std::size_t output = 0; output < assembler_.types().size(); ++output)
    makes_.push_back(assembler_.form().info(output) == Info::none ? 1 : 0);
  for (const auto& prepared : assembler_.prepared_datasets()) {
    const Regions& regions = prepared->regions;
    for (int kind = 0; kind < Draw::kinds; ++kind) {
      for (std::size_t fragment = 0; fragment < regions.chosen(kind).size(); ++fragment) {
        const Recipe& recipe = regions.recipes()[regions.chosen(kind)[fragment]];
        const std::string reason = makes(recipe.output) ? cuda::reason_to_decline(recipe) : "";
        if (reason.empty()) continue;
        makes_[recipe.output] = 0;
        note(concat(regions.fragments()[fragment].label, " is made on the host: it ", reason));
      }
    }
  }
}

void GpuPlan::compile(const PreparedDataset& prepared, OfDataset& own,
                      std::map<std::uint64_t, std::size_t>& proofs) {
  own.inputs.resize(prepared.regions.inputs().size());
  std::int64_t ops_bytes = 0;
  for (const Recipe& recipe : prepared.regions.recipes()) {
    const bool on_gpu = makes(recipe.output);
    for_each_input(recipe, [&](std::size_t input) {
      (on_gpu ? own.inputs[input].for_gpu : own.inputs[input].for_host) = true;
    });
    const auto& program = own.programs.emplace_back(
        on_gpu ? std::make_unique<const cuda::Program>(recipe, assembler_.kernels()) : nullptr);
    own.first_proofs.push_back(
        on_gpu ? proofs.try_emplace(program->signature(), proofs.size()).first->second * proofs_of_recipe
               : 0);
    ops_bytes += on_gpu ? program->ops_bytes() + 4 * cuda::Parcel::alignment : 0;
  }
  ops_bytes_ += ops_bytes;
  most_ops_bytes_ = std::max(most_ops_bytes_, ops_bytes);
}

void GpuPlan::choose_arrays(const PreparedDataset& prepared, OfDataset& own) {
  const std::vector<Input>& inputs = prepared.regions.inputs();
  std::map<const Array*, std::vector<const Input*>> by_array;
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    if (own.inputs[input].for_gpu) by_array[inputs[input].region.array].push_back(&inputs[input]);
  }
  for (const auto& [array, readers] : by_array) {
    const auto is_elsewhere = [&](const Segment& segment) { return segment.gpu != options_.gpu; };
    if (std::ranges::none_of(array->segments, is_elsewhere)) continue;
    if (std::ranges::any_of(array->segments,
                            [](const Segment& segment) { return segment.memory != nullptr; })) {
      reads_host_arrays_ = true;
      note(
          "an array in memory may be edited at any time, so it is streamed; give its file, or a tensor on "
          "this GPU");
    } else if (array->pictures && readers[0]->region.axes[0].span.extent > 1) {
      note("clips of pictures are streamed");
    } else {
      residencies_.push_back(std::make_shared<cuda::Residency>(readers, prepared.dataset.files(), arena_));
      for (const Input* input : readers) own.inputs[input - inputs.data()].residency = residencies_.back();
    }
  }
}

GpuPlan::Needs GpuPlan::needs_of(const PreparedDataset& prepared, const OfDataset& own, bool typical) const {
  const Regions& regions = prepared.regions;
  const auto box_of = [&](const Input& input) { return typical ? input.typical() : input.region; };
  Needs most;
  for (int kind = 0; kind < Draw::kinds; ++kind) {
    Needs all;
    std::set<std::size_t> inputs;
    for (const std::size_t number : regions.chosen(kind)) {
      if (!own.programs[number]) continue;
      const Recipe& recipe = regions.recipes()[number];
      std::int64_t elements = elements_of(recipe.axes);
      if (typical && recipe.varying)
        elements = std::min(elements, regions.shapes()[recipe.output].typical_bytes() /
                                              size_of(prepared.types[recipe.output].dtype) +
                                          1);
      const auto [bytes, scratch] =
          cuda::JobWriter::needs_of(recipe, elements, box_of(regions.input_of(recipe)));
      const bool writes_ops = !cuda::JobWriter::follows_as_it_is(recipe);
      all = {all.bytes + bytes +
                 (writes_ops ? own.programs[number]->ops_bytes() + 4 * cuda::Parcel::alignment : 0) +
                 (assembler_.form().needs_layout() || recipe.varying ? copy_task_bytes : 0),
             all.scratch_bytes + scratch};
      for_each_input(recipe, [&](std::size_t input) { inputs.insert(input); });
    }
    for (const std::size_t input : inputs) {
      const Input& each = regions.inputs()[input];
      const bool is_there = std::ranges::all_of(
          each.region.array->segments, [&](const Segment& segment) { return segment.gpu == options_.gpu; });
      all.bytes += is_there ? 0 : box_of(each).bytes + cuda::Parcel::alignment;
      all.bytes += own.inputs[input].residency ? copy_task_bytes : 0;
    }
    most = {std::max(most.bytes, all.bytes), std::max(most.scratch_bytes, all.scratch_bytes)};
  }
  return most;
}

// Where samples vary, the worst case would waste most of it. A batch that needs more is made on the host.
cuda::Parcel::Room GpuPlan::room_for(std::int64_t rows) const {
  const BatchForm& form = assembler_.form();
  const std::int64_t samples = checked_product(rows, form.typical_samples());
  const bool is_counted =
      form.typical_samples() == 1 && form.packed_length() == 0 && form.collation().budget == 0;
  const auto for_batch = [&](std::int64_t typical, std::int64_t worst) {
    const std::int64_t likely =
        checked_product(2 * samples, typical) +
        std::min({worst, max_outlier_bytes, checked_product(max_outlier_samples, typical)}) + mebibyte;
    return is_counted && worst < likely / std::max<std::int64_t>(samples, 1) ? samples * worst : likely;
  };
  std::int64_t all_outputs = 0;
  std::int64_t host_outputs = 0;
  for (std::size_t output = 0; output < makes_.size(); ++output) {
    const std::int64_t bytes = checked_product(std::max<std::int64_t>(rows, 1), form.row_bytes()[output]);
    all_outputs += bytes + copy_task_bytes * (1 + (bytes >> 30));
    host_outputs += makes(output) ? 0 : bytes + copy_task_bytes * (1 + (bytes >> 30));
  }
  const std::int64_t tasks = for_batch(typical_.bytes, worst_.bytes) + (is_counted ? 0 : 2 * all_outputs) +
                             std::min(ops_bytes_, samples * most_ops_bytes_);
  return {rounded_up(std::max(tasks + host_outputs + fill_bytes_, all_outputs), 4096), fill_bytes_,
          for_batch(typical_.scratch_bytes, worst_.scratch_bytes) +
              (form.needs_layout() ? all_outputs + 64 * samples * std::ssize(makes_) : 0)};
}

std::int64_t GpuPlan::least_bytes(std::int64_t rows) const {
  const cuda::Parcel::Room room = room_for(rows);
  std::int64_t bytes = as_allocated(cuda::Launcher::slots * room.bytes + room.scratch_bytes);
  for (const std::int64_t each : assembler_.form().row_bytes())
    bytes += held_batches * as_allocated(rows * each);
  return bytes;
}

std::int64_t GpuPlan::working_bytes(std::int64_t rows) const {
  if (const std::int64_t least = least_bytes(rows); least > options_.memory - as_allocated(arena_->bytes)) {
    refuse("Batches", assembler_.form().collation().budget > 0 ? "" : concat(" of ", rows), " need ",
           format_bytes(least), " on the GPU, with the two in the loop's hands",
           arena_->bytes > 0 ? concat(", beside ", format_bytes(arena_->bytes), " of data") : "",
           ", and device_memory is ", format_bytes(options_.memory), ". Raise it, or make smaller batches.");
  }
  const cuda::Parcel::Room room = room_for(rows);
  return cuda::Launcher::slots * room.bytes + room.scratch_bytes;
}

// A batch carries about twice its samples' rows, so that the first epoch brings all of them.
void GpuPlan::share_out(std::int64_t host_memory) {
  working_bytes(rows_);
  const std::int64_t reserved = options_.any_batch_size ? options_.memory / 4 : 0;
  const auto spare = [&] { return options_.memory - std::max(least_bytes(rows_), reserved); };
  std::int64_t row_bytes = 0;
  for (const auto& residency : residencies_) {
    data_bytes_ += residency->all_bytes();
    row_bytes += residency->row_bytes();
  }
  const double wanted = 2.0 * static_cast<double>(row_bytes) * static_cast<double>(rows_) /
                        static_cast<double>(datasets_.size());
  fill_bytes_ =
      std::min({std::max(static_cast<std::int64_t>(std::min(wanted, double{max_fill_bytes})), mebibyte),
                data_bytes_ > 0 ? 2 * data_bytes_ + 4096 * std::ssize(residencies_) : 0, host_memory / 64,
                spare() / 16});
  if (spare() <= 0) fill_bytes_ = 0;
  const std::int64_t room = spare() < 2 * mebibyte ? std::min(spare(), mebibyte) / 512 * 512
                                                   : spare() / (2 * mebibyte) * 2 * mebibyte;
  const bool all_fits = std::exchange(data_bytes_, 0) <= room - room / 64;
  for (const auto& residency : residencies_) {
    residency->cut(all_fits);
    data_bytes_ += residency->all_bytes();
    host_bytes_ += residency->table_bytes();
  }
  arena_->bytes = std::min(data_bytes_, room);
  arena_->slab_bytes = std::clamp<std::int64_t>(fill_bytes_ / 2, 16, max_slab_bytes);
}

bool GpuPlan::holds(std::int64_t dataset, std::size_t input, const Box& box) const {
  const OfDataset& own = of(dataset);
  const auto is_held = [&](std::size_t each) {
    const OfInput& plan = own.inputs[each];
    const auto piece = plan.residency && !plan.for_host ? plan.residency->piece_of(box) : std::nullopt;
    return piece && plan.residency->address_if_filled(*piece);
  };
  const std::vector<std::size_t>& parts = assembler_.prepared_of()[dataset]->regions.inputs()[input].parts;
  return parts.empty() ? is_held(input) : std::ranges::all_of(parts, is_held);
}

void GpuPlan::forget() const {
  for (const auto& residency : residencies_) residency->forget();
}

void GpuPlan::start(cuda::Parcel& parcel, const BatchLayout* layout, std::int64_t rows, bool on_host) const {
  parcel.clear();
  parcel.output_bytes.clear();
  parcel.targets.clear();
  for (std::size_t output = 0; output < makes_.size(); ++output)
    parcel.output_bytes.push_back(layout != nullptr ? layout->bytes(output)
                                                    : rows * assembler_.form().row_bytes()[output]);
  cuda::Draft draft(parcel, -1);
  for (std::size_t output = 0; output < makes_.size(); ++output) {
    draft.choose_output(output);
    if (makes(output) && !on_host) {
      parcel.targets.push_back(std::bit_cast<std::byte*>(draft.output().at));
      continue;
    }
    const cuda::Spot made = draft.allocate(parcel.output_bytes[output]);
    parcel.targets.push_back(parcel.at(made.at));
    cuda::add_copy(draft, cuda::Stage::settle, made, draft.output(), made.after);
  }
  draft.finish();
}

std::string GpuPlan::describe() const {
  const std::int64_t least = least_bytes(rows_);
  return concat(format_bytes(least + as_allocated(arena_->bytes)), " = ", format_bytes(least),
                " for batches + ", format_bytes(arena_->bytes), " for ",
                arena_->bytes < data_bytes_ ? concat("some of ", format_bytes(data_bytes_)) : "all",
                " of the files' data (device_memory allows ", format_bytes(options_.memory), ')');
}

}  // namespace fastshard
