#include "fastshard/sample/assembler.hpp"

#include <cstring>

#include "fastshard/kernels/float_mode.hpp"
#include "fastshard/sample/densify.hpp"
#include "fastshard/sampling/epoch_plan.hpp"
#include "fastshard/storage/fault_guard.hpp"

namespace fastshard {
namespace {

// Bounds how many files one thread holds mapped.
constexpr std::int64_t max_held_inputs = 512;

std::string describe(const std::vector<TensorType>& types) {
  std::string text;
  for (const TensorType& type : types)
    text += concat(text.empty() ? "" : ", ", name_of(type.dtype), ' ', type.shape);
  return text;
}

}  // namespace

struct Assembler::Input {
  const std::byte* data;
  const Segment* to_densify;
};

struct Assembler::Sample {
  const Part* part;
  const Input* inputs;
  std::int64_t index;  // What the index field gives.
  Draw draw;
};

Assembler::Assembler(View view, const Augment& augment, const Kernels& kernels)
    : view_(std::move(view)), augment_(augment), kernels_(kernels) {
  const DefaultFloatMode mode;
  for (const auto& dataset : view_.datasets()) add_part(*dataset);
  for (const TensorType& type : types_) {
    type_bytes_.push_back(type.bytes());
    output_bytes_ += type.bytes();
  }
  if (lease_slots_ > ShardReader::max_mappings / 2) lease_slots_ = 0;
  prefetch_distance_ = std::clamp<std::int64_t>(8192 / std::max<std::int64_t>(stored_bytes_, 1), 1, 16);
}

void Assembler::add_part(const Dataset& dataset) {
  std::vector<const FieldLayout*> layouts;
  for (const Dataset::Output& output : dataset.outputs()) {
    if (output.layout) layouts.push_back(&*output.layout);
  }
  Part part{&dataset, {}, {}, check_augment(augment_, layouts)};
  std::vector<TensorType> types;
  for (const Dataset::Output& output : dataset.outputs()) {
    std::optional<FieldProgram>& slot = part.programs.emplace_back();
    types.emplace_back();
    if (!output.layout) continue;
    const FieldProgram& program = slot.emplace(*output.layout, augment_, kernels_);
    types.back() = program.type();
    scratch_bytes_ = std::max(scratch_bytes_, (program.scratch_bytes() / cache_line + 1) * cache_line);
    if (program.scalar())
      scalar_work_.push_back(output.layout->label + " takes elements that lie too far apart for SIMD");
  }
  if (parts_.empty()) types_ = types;
  if (types != types_) {
    refuse("Joined datasets must give the same samples, but one gives ", describe(types_), " and another ",
           describe(types), ". Make them agree with fields.");
  }
  std::int64_t stored = 0;
  for (const Array* array : dataset.inputs()) {
    part.first_slots.push_back(lease_slots_);
    lease_slots_ += std::ssize(array->segments);
    std::int64_t longest = array->row_bytes() * dataset.rows_per_sample();
    const auto scattered = std::ranges::find_if(array->segments, [&](const Segment& segment) {
      return !is_dense(*array, segment, dataset.rows_per_sample());
    });
    if (scattered != array->segments.end()) {
      dense_bytes_ = std::max(dense_bytes_, longest);
      scalar_work_.push_back(dataset.shards().files()[scattered->file].path +
                             " is not in C order and native byte order; `fastshard reshard` converts it");
    }
    for (const Segment& segment : array->segments) {
      if (!array->interleaved) longest = std::max(longest, dataset.extent_in(segment));
    }
    stored += longest;
  }
  stored_bytes_ = std::max(stored_bytes_, stored);
  max_inputs_ = std::max(max_inputs_, std::ssize(dataset.inputs()));
  parts_.push_back(std::move(part));
}

// Runs under the fault guard, so it may own nothing.
inline void Assembler::write(const Assembly& assembly, std::int64_t slot, const Sample& sample,
                             const Sample* upcoming, std::byte* scratch, Seam* seams) const {
  const Dataset& dataset = *sample.part->dataset;
  std::byte* const dense = scratch + scratch_bytes_;
  const Input* densified = nullptr;
  if (upcoming != nullptr && upcoming->part != sample.part) upcoming = nullptr;
  for (std::size_t i = 0; i < type_bytes_.size(); ++i) {
    std::byte* target = assembly.batch[i] + slot * type_bytes_[i];
    const std::optional<FieldProgram>& program = sample.part->programs[i];
    if (!program) {
      if (assembly.part == 0) std::memcpy(target, &sample.index, sizeof sample.index);
      continue;
    }
    const std::int64_t at = dataset.outputs()[i].input;
    const Input& input = sample.inputs[at];
    if (input.to_densify != nullptr && densified != &input) {
      densify(*dataset.inputs()[at], *input.to_densify, dataset.rows_per_sample(), input.data, dense);
      densified = &input;
    }
    const bool prefetch = upcoming != nullptr && upcoming->inputs[at].to_densify == nullptr;
    program->run(sample.draw,
                 {(input.to_densify != nullptr ? dense : input.data) + program->origin(sample.draw),
                  prefetch ? upcoming->inputs[at].data + program->origin(upcoming->draw) : nullptr, target,
                  scratch, seams != nullptr ? seams + i : nullptr, assembly.part, assembly.parts});
  }
}

void Assembler::assemble_some(const Assembly& assembly, std::int64_t first, std::int64_t count,
                              Lease& lease) const {
  thread_local std::vector<Sample> sample_storage;
  thread_local std::vector<Input> input_storage;
  thread_local std::vector<std::byte> scratch_storage;
  thread_local std::vector<Seam> seam_storage;
  const std::int64_t known = std::min(count + prefetch_distance_, std::ssize(assembly.indices) - first);
  sample_storage.resize(known);
  input_storage.resize(known * max_inputs_);
  if (std::ssize(scratch_storage) < scratch_bytes() + cache_line)
    scratch_storage.resize(scratch_bytes() + cache_line);
  seam_storage.assign(assembly.stream ? types_.size() : 0, {});
  Seam* const seams = assembly.stream ? seam_storage.data() : nullptr;
  Sample* const samples = sample_storage.data();
  Input* const inputs = input_storage.data();
  std::byte* const scratch =
      scratch_storage.data() + (-reinterpret_cast<std::uintptr_t>(scratch_storage.data()) % cache_line);

  for (std::int64_t i = 0; i < known; ++i) {
    const std::int64_t planned = assembly.indices[first + i];
    const auto [number, which, index] = view_.sample_at(index_of(planned));
    const Part& part = parts_[which];
    const Dataset& dataset = *part.dataset;
    samples[i] = {&part, inputs + i * max_inputs_, planned < 0 ? -1 : index, {}};
    if (augment_.any()) {
      const std::uint64_t bits = derive_key(assembly.draw_key, number);
      samples[i].draw = draw_for(
          augment_, assembly.position ? derive_key(bits, *assembly.position + first + i) : bits, part.slack);
    }
    const std::int64_t row = dataset.first_row(index);
    for (std::int64_t at = 0; at < std::ssize(dataset.inputs()); ++at) {
      const Array& array = *dataset.inputs()[at];
      const Dataset::Place place = Dataset::locate(array, row);
      const std::byte* data =
          assembly.loaded.empty() ? nullptr : assembly.loaded[(first + i) * max_inputs_ + at];
      if (data == nullptr)
        data = lease.data(part.first_slots[at] + place.segment_index, dataset, *place.segment) + place.offset;
      const bool dense = dense_bytes_ == 0 || is_dense(array, *place.segment, dataset.rows_per_sample());
      inputs[i * max_inputs_ + at] = {data, dense ? nullptr : place.segment};
    }
  }
  const void* fault = run_guarded([&] {
    for (std::int64_t i = 0; i < count; ++i) {
      const Sample* upcoming = i + prefetch_distance_ < known ? samples + i + prefetch_distance_ : nullptr;
      write(assembly, assembly.first_slot + first + i, samples[i], upcoming, scratch, seams);
    }
  });
  for (Seam& seam : seam_storage) kernels_.finish(seam);
  if (fault != nullptr) lease.report_fault(fault);
}

void Assembler::assemble(const Assembly& assembly, Lease& lease) const {
  const DefaultFloatMode mode;
  const std::int64_t at_once =
      std::max<std::int64_t>(1, max_held_inputs / std::max<std::int64_t>(max_inputs_, 1));
  for (std::int64_t first = 0; first < assembly.count; first += at_once) {
    const std::int64_t count = std::min(at_once, assembly.count - first);
    if (lease.has_slots()) {
      assemble_some(assembly, first, count, lease);
    } else {
      Lease own(0, lease.opening());
      assemble_some(assembly, first, count, own);
      own.verify();
    }
  }
}

void Assembler::read(std::span<const std::int64_t> indices, std::span<std::byte* const> batch,
                     std::uint64_t draw_key) const {
  std::vector<std::byte> buffer;
  std::vector<const std::byte*> loaded(max_inputs_);
  arm_fault_guard();
  for (std::int64_t slot = 0; slot < std::ssize(indices); ++slot) {
    const std::int64_t index = view_.checked(indices[slot]);
    const View::Sample sample = view_.sample_at(index);
    const Dataset& dataset = *parts_[sample.dataset].dataset;
    const std::int64_t row = dataset.first_row(sample.index);
    std::ranges::fill(loaded, nullptr);
    // One read beats a fault per page when the row is not cached, so even mapped datasets are read here.
    for (std::int64_t at = 0, used = 0; at < std::ssize(dataset.inputs()); ++at) {
      const Array& array = *dataset.inputs()[at];
      if (array.interleaved || array.deflated) continue;
      const Dataset::Place place = Dataset::locate(array, row);
      buffer.resize(stored_bytes_);
      const Extent extent{place.offset, dataset.extent_in(*place.segment), buffer.data() + used};
      dataset.reader().read(place.segment->file, {&extent, 1});
      loaded[at] = extent.target;
      used += extent.size;
    }
    Lease lease;
    const Assembly assembly{.indices = {&index, 1},
                            .count = 1,
                            .batch = batch,
                            .first_slot = slot,
                            .draw_key = draw_key,
                            .loaded = loaded};
    repeat_until_settled([&] { assemble(assembly, lease); });
  }
}

}  // namespace fastshard
