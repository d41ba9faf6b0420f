#include "fastshard/assembly/plain_sequences.hpp"

#include "fastshard/files/fault_guard.hpp"

namespace fastshard {
namespace {

// Beyond this, finding a sequence is a small part of its time.
constexpr std::int64_t max_plain_sequence_bytes = 64 << 10;
// Bounds the files that one thread holds.
constexpr std::int64_t max_located_runs = 512;
constexpr std::size_t runs_ahead = 2;

bool has_dense_rows(const Array& array) {
  return array.uneven.empty() && std::ranges::all_of(array.segments, [&](const Segment& segment) {
           return !segment.big_endian &&
                  segment.strides == dense_strides(segment.shape, size_of(array.dtype));
         });
}

}  // namespace

// Reused, since a round may take only microseconds.
struct PlainSequences::Memory {
  std::vector<std::int64_t> rows;
  std::vector<Run> runs;  // Field by field, and for each where its rows are.
  std::vector<const std::byte*> data;
  Workspace scratch;
};

std::vector<PlainSequences::Source> PlainSequences::sources_of(const PreparedDataset& prepared,
                                                               const CpuBackend& cpu) {
  if (prepared.regions.augment().any() || prepared.needed_bytes > max_plain_sequence_bytes) return {};
  std::vector<Source> sources;
  for (const Program* program : prepared.chosen[0]) {
    const Recipe& recipe = program->recipe;
    const Input& input = prepared.regions.input_of(recipe);
    const Array& array = *input.region.array;
    const CpuProgram* const own = cpu.own(program);
    if (own == nullptr || !own->varies() || !own->varying().keeps_runs() || input.boundaries == nullptr ||
        input.motions.size() != 1 || input.is_static || !has_dense_rows(array) || recipe.offset != 0)
      return {};
    const Axis& steps = input.motions[0];
    const std::int64_t row_elements = element_count(array.row_shape);
    if (steps.stored != 0 || !steps.varying || steps.dropped || prepared.types[recipe.output].open != 1 ||
        input.region.bytes != steps.extent * row_elements * size_of(array.dtype))
      return {};
    sources.push_back({prepared.stores[recipe.input].get(), &input, &own->varying(), *steps.varying,
                       recipe.output, row_elements, size_of(array.dtype)});
  }
  return sources;
}

std::unique_ptr<const PlainSequences> PlainSequences::find(
    const Collection& collection, const std::vector<const PreparedDataset*>& datasets,
    const CpuBackend& cpu) {
  std::unique_ptr<PlainSequences> found(new PlainSequences(collection, datasets, cpu.kernels()));
  for (const PreparedDataset* prepared : datasets) {
    const std::vector<Source>& added = found->sources_.emplace_back(sources_of(*prepared, cpu));
    if (added.empty() || !std::ranges::equal(added, found->sources_[0], {}, &Source::output, &Source::output))
      return nullptr;
  }
  return found;
}

bool PlainSequences::locate(const Assembly& assembly, Interval samples, std::size_t field, Lease& lease,
                            Memory& memory) const {
  const Picks& picks = assembly.layout->picks();
  for (std::int64_t sample = samples.start; sample < samples.end();) {
    const std::int64_t dataset = picks.drawn[sample].dataset;
    const Source& source = sources_[dataset][field];
    const Region& region = source.input->region;
    memory.rows.clear();
    for (; sample < samples.end() && picks.drawn[sample].dataset == dataset; ++sample) {
      const Interval whole = source.input->boundaries->rows(picks.drawn[sample].sample);
      Interval own = source.steps.taken(whole.extent);
      if (!picks.pieces.empty() && picks.pieces[sample].extent > 0)
        own = {own.start + picks.pieces[sample].start, picks.pieces[sample].extent};
      if (own.extent == 0) continue;
      const std::int64_t row = memory.rows.emplace_back(whole.start + own.start);
      if (region.runs && region.array->rows.find(row) != region.array->rows.find(row + own.extent - 1))
        return false;
      memory.runs.push_back({&source, own.extent * source.row_elements,
                             assembly.layout->place(sample, source.output, assembly.batch[source.output])});
    }
    memory.data.resize(memory.runs.size());
    if (!memory.rows.empty() &&
        !source.store->locate(region, memory.rows, &memory.data[memory.runs.size() - memory.rows.size()],
                              lease))
      return false;
  }
  return true;
}

void PlainSequences::finish(const Assembly& assembly, std::int64_t sample, Memory& memory) const {
  const BatchLayout& layout = *assembly.layout;
  Pick pick = layout.picks().drawn[sample];
  if (layout.picks().first_visit) pick.visit = *layout.picks().first_visit + sample;
  const PreparedDataset& prepared = *prepared_[pick.dataset];
  std::optional<Draw> draw;
  if (prepared.has_info) {
    draw = prepared.regions.draw(pick, layout.picks().epoch_key);
    if (!layout.picks().pieces.empty()) draw->piece = layout.picks().pieces[sample];
  }
  for (std::size_t output = 0; output < assembly.batch.size(); ++output) {
    std::byte* target = layout.place(sample, output, assembly.batch[output]);
    if (const Info info = prepared.dataset.outputs()[output].info; draw && info != Info::none) {
      if (target == nullptr) target = memory.scratch.reserve(layout.dense_bytes(sample, output));
      prepared.info.write(output, pick, info == Info::source ? collection_.source_of(pick) : 0, *draw,
                          target);
    }
    layout.settle(sample, output, target, assembly.batch[output]);
  }
}

std::int64_t PlainSequences::run(const Assembly& assembly, std::int64_t first, Lease& lease,
                                 BytesRead& bytes) const {
  if (!assembly.ready.empty() || assembly.portion.count > 1) return 0;
  thread_local Memory own;
  Memory& memory = own;
  const Interval samples{assembly.first_slot + first,
                         std::min(assembly.count - first, max_located_runs / std::ssize(sources_[0]) + 1)};
  memory.runs.clear();
  for (std::size_t field = 0; field < sources_[0].size(); ++field) {
    if (!locate(assembly, samples, field, lease, memory)) return 0;
  }
  Seam seam;
  std::int64_t read = 0;
  const void* fault = run_guarded([&] {
    const auto stored = [&](std::size_t at) {
      if (at >= memory.runs.size()) return std::span<const std::byte>();
      return std::span(memory.data[at], memory.runs[at].elements * memory.runs[at].source->element_bytes);
    };
    for (std::size_t at = 0; at < memory.runs.size(); ++at) {
      if (at + 4 * runs_ahead < memory.runs.size()) __builtin_prefetch(memory.data[at + 4 * runs_ahead]);
      const auto& [source, elements, target] = memory.runs[at];
      source->program->run(memory.data[at], elements, target, assembly.stream ? &seam : nullptr,
                           stored(at + runs_ahead));
      read += elements * source->element_bytes;
    }
  });
  if (assembly.stream) kernels_.finish(seam);
  if (fault != nullptr) lease.report_fault(fault);
  bytes.read += read;
  bytes.needed += read;
  for (std::int64_t sample = samples.start; sample < samples.end(); ++sample)
    finish(assembly, sample, memory);
  return samples.extent;
}

}  // namespace fastshard
