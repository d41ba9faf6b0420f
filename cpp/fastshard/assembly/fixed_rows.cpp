#include "fastshard/assembly/fixed_rows.hpp"

#include "fastshard/files/fault_guard.hpp"

namespace fastshard {
namespace {

// Beyond this, finding a sample is a small part of its time.
constexpr std::int64_t max_fixed_sample_bytes = 16 << 10;
// Bounds the files that one thread holds.
constexpr std::int64_t max_located_inputs = 512;

bool has_one_layout(const Array& array) {
  return std::ranges::all_of(array.segments, [&](const Segment& segment) {
    return segment.c_order && !segment.big_endian && segment.strides == array.segments[0].strides;
  });
}

}  // namespace

// Reused, since a round may take only microseconds.
struct FixedRows::Memory {
  const std::byte** sources_of(std::size_t input) { return &sources[input * spacing]; }

  std::vector<std::int64_t> rows;
  std::vector<const std::byte*> sources;
  std::int64_t spacing = 0;        // Between those of two inputs.
  std::int64_t count = 0;          // Of the samples to be written. Later ones are only prefetched.
  std::int64_t decoded_bytes = 0;  // Those of their bytes that lie in chunks, and are not read again.
  std::vector<Seam> seams;
  Workspace scratch;
};

FixedRows::FixedRows(const Collection& collection, const std::vector<const PreparedDataset*>& datasets,
                     const CpuBackend& cpu)
    : collection_(collection),
      prepared_(datasets),
      kernels_(cpu.kernels()),
      inputs_(std::ssize(datasets[0]->stores)),
      round_samples_(max_located_inputs / inputs_ + 1),
      distance_(std::clamp<std::int64_t>(8192 / datasets[0]->needed_bytes, 1, Sweep::joined_ahead)) {}

std::optional<std::vector<FixedRows::RowSweep>> FixedRows::sweeps_of(const PreparedDataset& prepared,
                                                                     const CpuBackend& cpu) {
  if (prepared.regions.is_random() || prepared.has_info || prepared.needed_bytes == 0 ||
      prepared.needed_bytes > max_fixed_sample_bytes)
    return std::nullopt;
  for (const Input& input : prepared.regions.inputs()) {
    if (input.region.moves || !has_one_layout(*input.region.array)) return std::nullopt;
  }
  std::vector<RowSweep> sweeps;
  for (const Program* program : prepared.chosen[0]) {
    const Sweeps* const plain = cpu.own(program) != nullptr ? cpu.own(program)->plain_sweeps() : nullptr;
    if (plain == nullptr) return std::nullopt;
    const Recipe& recipe = program->recipe;
    sweeps.push_back(
        {recipe.input, recipe.output, recipe.offset, prepared.types[recipe.output].bytes(), plain});
  }
  return sweeps;
}

std::unique_ptr<const FixedRows> FixedRows::find(const Collection& collection,
                                                 const std::vector<const PreparedDataset*>& datasets,
                                                 const CpuBackend& cpu) {
  std::optional<std::vector<RowSweep>> sweeps = sweeps_of(*datasets[0], cpu);
  const auto is_alike = [&](const PreparedDataset* prepared) {
    return prepared == datasets[0] ||
           (prepared->stores.size() == datasets[0]->stores.size() &&
            prepared->needed_bytes == datasets[0]->needed_bytes && sweeps_of(*prepared, cpu) == sweeps);
  };
  if (!sweeps || !std::ranges::all_of(datasets, is_alike)) return nullptr;
  std::unique_ptr<FixedRows> found(new FixedRows(collection, datasets, cpu));
  found->sweeps_ = std::move(*sweeps);
  for (const RowSweep& each : found->sweeps_)
    found->scratch_bytes_ = std::max(found->scratch_bytes_, each.sweeps->scratch_bytes());
  return found;
}

bool FixedRows::locate(const Picks& picks, std::int64_t first, std::int64_t count, Lease& lease,
                       Memory& memory) const {
  const auto pick_at = [&](std::int64_t at) {
    return picks.drawn.empty() ? collection_.pick(picks.indices[first + at]) : picks.drawn[first + at];
  };
  std::int64_t* const rows = memory.rows.data();
  Pick pick = pick_at(0);
  for (std::int64_t start = 0, end = 0; start < count; start = end) {
    const std::int64_t dataset = pick.dataset;
    const PreparedDataset& prepared = *prepared_[dataset];
    const Scenes& scenes = prepared.dataset.scenes();
    while (pick.dataset == dataset) {
      rows[end] = scenes.first_row(pick.sample);
      if (++end == count) break;
      pick = pick_at(end);
    }
    for (std::int64_t input = 0; input < inputs_; ++input) {
      const Region& region = prepared.regions.inputs()[input].region;
      if (!prepared.stores[input]->locate(region, {rows + start, rows + end},
                                          memory.sources_of(input) + start, lease))
        return false;
      if (region.array->chunked && start < memory.count)
        memory.decoded_bytes += (std::min(end, memory.count) - start) * region.bytes;
    }
  }
  return true;
}

// Runs under the fault guard, so it may own nothing.
void FixedRows::write(const Assembly& assembly, std::int64_t first, std::int64_t count,
                      Memory& memory) const {
  const auto target = [&](const RowSweep& each, std::int64_t sample) {
    return assembly.batch[each.output] + (assembly.first_slot + first + sample) * each.sample_bytes +
           each.offset;
  };
  const auto seam = [&](const RowSweep& each) {
    return assembly.stream ? &memory.seams[each.output] : nullptr;
  };
  bool all_joined = true;
  for (const RowSweep& each : sweeps_) {
    all_joined = all_joined && each.is_joined();
    if (each.is_joined())
      each.sweeps->first().run_joined(memory.sources_of(each.input), count, target(each, 0), seam(each));
  }
  std::byte* const scratch = memory.scratch.reserve(scratch_bytes_);
  for (std::int64_t sample = 0; sample < count && !all_joined; ++sample) {
    for (const RowSweep& each : sweeps_) {
      if (each.is_joined()) continue;
      const std::byte* const* source = memory.sources_of(each.input) + sample;
      const std::byte* const later = source[distance_];
      each.sweeps->run({*source,
                        target(each, sample),
                        scratch,
                        {later, later != nullptr ? &each.sweeps->first() : nullptr},
                        seam(each)});
    }
  }
}

std::int64_t FixedRows::run(const Assembly& assembly, std::int64_t first, Lease& lease,
                            BytesRead& bytes) const {
  if (!assembly.ready.empty() || assembly.portion.count > 1) return 0;
  thread_local Memory own;
  Memory& memory = own;
  const std::int64_t count = std::min(assembly.count - first, round_samples_);
  const std::int64_t known = std::min(count + distance_, std::ssize(assembly.picks.indices) - first);
  memory.count = count;
  memory.decoded_bytes = 0;
  memory.spacing = count + Sweep::joined_ahead;
  memory.rows.resize(known);
  memory.sources.assign(inputs_ * memory.spacing, nullptr);
  if (!locate(assembly.picks, first, known, lease, memory)) return 0;
  bytes.read += std::max<std::int64_t>(count * prepared_[0]->needed_bytes - memory.decoded_bytes, 0);
  bytes.needed += count * prepared_[0]->needed_bytes;

  memory.seams.assign(assembly.stream ? assembly.batch.size() : 0, {});
  const void* fault = run_guarded([&] { write(assembly, first, count, memory); });
  for (Seam& seam : memory.seams) kernels_.finish(seam);
  if (fault != nullptr) lease.report_fault(fault);
  return count;
}

}  // namespace fastshard
