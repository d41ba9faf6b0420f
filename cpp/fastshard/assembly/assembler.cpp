#include "fastshard/assembly/assembler.hpp"

#include "fastshard/assembly/gpu_part.hpp"
#include "fastshard/files/fault_guard.hpp"
#include "fastshard/kernels/float_mode.hpp"
#include "fastshard/recipe/cover.hpp"
#include "fastshard/store/chunk_rows.hpp"

namespace fastshard {
namespace {

// A round ends at either, which bounds the files that one thread holds and keeps its copies in the cache.
constexpr std::int64_t max_round_inputs = 512;
constexpr std::int64_t max_round_loan_bytes = 256 << 10;
// Fragments of this size take long enough to hide the fetching of the next.
constexpr std::int64_t min_prefetching_fragment_bytes = 16 << 10;

// Reused, since a round may take only microseconds.
struct ThreadMemory {
  Loan loan;
  std::vector<Draw> draws;
  std::vector<Operand> operands;
  std::vector<const Box*> boxes;  // Those that one sample's covers may hold, for each input.
  std::vector<Job> jobs;
  std::vector<std::byte*> targets;  // With a layout, for each sample and output.
};

thread_local ThreadMemory thread_memory;

}  // namespace

// Turns a few picks into jobs, with all that can block, and hands those to the back ends.
class Assembler::Round {
 public:
  Round(const Assembler& assembler, const Assembly& assembly, std::int64_t first, Lease& lease)
      : assembler_(assembler),
        assembly_(assembly),
        layout_(assembly.layout),
        gpu_(assembly.gpu),
        picks_(layout_ != nullptr ? layout_->picks() : assembly.picks),
        first_(first),
        first_pick_(layout_ != nullptr ? assembly.first_slot + first : first),
        memory_(thread_memory) {
    memory_.loan.renew(&lease);
    memory_.loan.bytes_read = 0;
    memory_.loan.staged = false;
  }
  Round(const Round&) = delete;
  Round& operator=(const Round&) = delete;
  ~Round() { memory_.loan.end(); }

  // Returns how many samples it has written.
  std::int64_t run(BytesRead& bytes) {
    const std::int64_t most = std::min(
        assembly_.count - first_, max_round_inputs / std::max<std::int64_t>(assembler_.max_inputs_, 1) + 1);
    const std::int64_t distance = gpu_ != nullptr ? 0 : assembler_.prefetch_distance_;
    const auto grow = [&](auto& list, std::int64_t each) {
      list.resize(std::max(std::ssize(list), (most + distance + 1) * each));
    };
    grow(memory_.draws, assembler_.max_views_);
    grow(memory_.operands, assembler_.max_inputs_);
    grow(memory_.jobs, assembler_.max_jobs_);
    if (layout_ != nullptr) grow(memory_.targets, std::ssize(assembly_.batch));
    std::int64_t count = 0;
    while (count < most && memory_.loan.allocated_bytes() < max_round_loan_bytes) prepare(count++, true);
    if (assembly_.portion.index == 0)
      bytes = {bytes.read + memory_.loan.bytes_read, bytes.needed + needed_bytes_,
               bytes.staged || memory_.loan.staged};
    const std::int64_t known =
        std::min(count + distance, layout_ != nullptr ? assembly_.count - first_ : picks_.size() - first_);
    for (std::int64_t sample = count; sample < known; ++sample) prepare(sample, false);
    const Jobs jobs{std::span(memory_.jobs).first(known * assembler_.max_jobs_),
                    assembler_.max_jobs_,
                    count,
                    assembler_.jobs_ahead_,
                    std::ssize(assembly_.batch),
                    assembly_.stream,
                    assembly_.portion,
                    assembly_.crew};
    if (gpu_ != nullptr) gpu_->end_round(memory_.loan.lease());
    for (const Backend* backend : assembler_.backends_) backend->run(jobs, memory_.loan.lease());
    for (std::int64_t sample = 0; layout_ != nullptr && sample < count; ++sample) {
      for (std::size_t output = 0; output < assembly_.batch.size(); ++output) {
        if (!is_for_gpu(output))
          layout_->settle(first_pick_ + sample, output, target(sample, output), assembly_.batch[output]);
      }
    }
    return count;
  }

 private:
  bool is_for_gpu(std::size_t output) const { return gpu_ != nullptr && gpu_->makes(output); }

  std::byte* target(std::int64_t sample, std::size_t output) const {
    if (layout_ != nullptr) return memory_.targets[sample * assembly_.batch.size() + output];
    return assembly_.batch[output] + (assembly_.first_slot + first_ + sample) * row_bytes_[output];
  }

  void find_targets(std::int64_t sample, Draw& draw, bool wanted) {
    if (!picks_.pieces.empty()) draw.piece = picks_.pieces[first_pick_ + sample];
    for (std::size_t output = 0; output < assembly_.batch.size(); ++output) {
      std::byte*& found = memory_.targets[sample * assembly_.batch.size() + output];
      found = layout_->place(first_pick_ + sample, output, assembly_.batch[output]);
      if (found != nullptr || !wanted) continue;
      const std::int64_t bytes = layout_->dense_bytes(first_pick_ + sample, output);
      found = is_for_gpu(output) ? gpu_->allocate_dense(output, bytes) : memory_.loan.allocate(bytes);
    }
  }

  // A sample that is not `wanted` is only for prefetching, and is left out where that would cost a copy.
  void prepare(std::int64_t sample, bool wanted) {
    const Pick pick = assembler_.pick(picks_, first_pick_ + sample);
    const PreparedDataset& prepared = *assembler_.prepared_of_[pick.dataset];
    if (checks_crops_ && wanted) assembler_.form_->check_crops(pick);
    if (gpu_ != nullptr) return prepare_for_gpu(prepared, pick, sample);
    prepared.regions.is_simple() ? prepare<true>(prepared, pick, sample, wanted)
                                 : prepare<false>(prepared, pick, sample, wanted);
  }

  [[gnu::noinline]] void prepare_for_gpu(const PreparedDataset& prepared, const Pick& pick,
                                         std::int64_t sample) {
    gpu_->begin(pick, prepared.regions);
    prepare<false>(prepared, pick, sample, true);
    gpu_->take(prepared, std::span(memory_.jobs).subspan(sample * assembler_.max_jobs_, assembler_.max_jobs_),
               memory_.operands.data() + sample * assembler_.max_inputs_, memory_.loan);
    for (std::size_t output = 0; layout_ != nullptr && output < assembly_.batch.size(); ++output) {
      if (gpu_->makes(output)) gpu_->settle(*layout_, first_pick_ + sample, output, target(sample, output));
    }
  }

  template <bool simple>
  void prepare(const PreparedDataset& prepared, const Pick& pick, std::int64_t sample, bool wanted) {
    const Regions& regions = prepared.regions;
    // Where nothing is random, back ends see no difference between draws, and one stays in the cache.
    Draw* const draws = new (&memory_.draws[regions.is_random() ? (sample + 1) * assembler_.max_views_ : 0])
        Draw(regions.draw(pick, picks_.epoch_key));
    if (layout_ != nullptr) find_targets(sample, draws[0], wanted);
    for (int view = 1; !simple && view < regions.views(); ++view) draws[view] = regions.draw(draws[0], view);
    Operand* const operands = memory_.operands.data() + sample * assembler_.max_inputs_;
    find_operands<simple>(prepared, draws, sample, wanted, operands);
    make_jobs<simple>(prepared, draws, sample, wanted, operands);
    if (prepared.has_info && wanted && assembly_.portion.index == 0)
      write_info(prepared, pick, draws[0], sample);
  }

  template <bool simple>
  [[gnu::always_inline]] void find_operands(const PreparedDataset& prepared, const Draw* draws,
                                            std::int64_t sample, bool wanted, Operand* operands) {
    const Regions& regions = prepared.regions;
    const std::int64_t row = regions.first_row(draws[0]);
    const BoxView* const ready =
        assembly_.ready.empty() ? nullptr : &assembly_.ready[(first_ + sample) * assembler_.max_inputs_];
    if (!simple) memory_.boxes.assign(regions.inputs().size(), nullptr);
    std::size_t number = 0;
    for (const Input& input : regions.inputs()) {
      const std::size_t own = number++;
      const Draw& draw = draws[simple ? 0 : input.view];
      if (!simple && !input.parts.empty()) fetch_parts(prepared, own, ready, operands);
      if (!input.serves(draw)) continue;
      Operand& operand = operands[own];
      operand.view.data = nullptr;
      if (!wanted && input.geometry) continue;
      place(input, draw, row, operand);
      if (input.is_empty(operand.box) || (!simple && gpu_ != nullptr && gpu_->holds(own, operand))) continue;
      if (!simple && input.is_covered && wanted) {
        memory_.boxes[own] = &operand.box;
      } else {
        fetch(prepared, own, ready, wanted, operand);
      }
    }
  }

  template <bool simple>
  [[gnu::always_inline]] void make_jobs(const PreparedDataset& prepared, const Draw* draws,
                                        std::int64_t sample, bool wanted, const Operand* operands) {
    const Regions& regions = prepared.regions;
    Job* job = memory_.jobs.data() + sample * assembler_.max_jobs_;
    Job* const end = job + assembler_.max_jobs_;
    std::size_t fragment = 0;
    for (const Program* program : prepared.chosen[draws[0].kind()]) {
      const Draw& draw = draws[simple ? 0 : regions.fragments()[fragment].view];
      if (!simple) program = prepared.chosen[draw.kind()][fragment++];
      const Recipe& recipe = program->recipe;
      const bool stacks = !recipe.members.empty();
      const Operand* const operand =
          stacks ? stack(regions.input_of(recipe), draw, regions.first_row(draws[0]), operands, wanted)
                 : &operands[recipe.input];
      const bool known =
          stacks ? wanted && !regions.input_of(recipe).is_empty(operand->box) : operand->view.data != nullptr;
      *job++ = {known ? program : nullptr, operand, &draw, target(sample, recipe.output) + recipe.offset};
    }
    while (job != end) *job++ = {};
  }

  // Gives an input's operand its view.
  [[gnu::always_inline]] void fetch(const PreparedDataset& prepared, std::size_t input, const BoxView* ready,
                                    bool wanted, Operand& operand) {
    if (ready != nullptr && ready[input].data != nullptr) {
      operand.view = ready[input];
    } else if (wanted || prepared.stores[input]->serves_in_place()) {
      memory_.loan.runs = runs_in(ready, input);
      new (&operand.view) BoxView(
          prepared.stores[input]->view(operand.box, memory_.loan));  // A copy would wait for its stores.
      needed_bytes_ += operand.box.bytes();
    }
  }

  // The same for a cover's parts, which have been placed.
  void fetch_parts(const PreparedDataset& prepared, std::size_t cover, const BoxView* ready,
                   Operand* operands) {
    const Input& input = prepared.regions.inputs()[cover];
    Operand& all = operands[cover];
    const bool together = place_cover(input, memory_.boxes, all.box);
    if (together) fetch(prepared, cover, ready, true, all);
    for (const std::size_t part : input.parts) {
      if (memory_.boxes[part] == nullptr) continue;
      if (together) operands[part].view = view_within(all.view, all.box, operands[part].box);
      if (!together) fetch(prepared, part, ready, true, operands[part]);
    }
  }

  static const BoxView* runs_in(const BoxView* ready, std::size_t input) {
    return ready != nullptr ? ready[input].runs : nullptr;
  }

  [[gnu::always_inline]] void place(const Input& input, const Draw& draw, std::int64_t row,
                                    Operand& operand) {
    operand.overhangs = input.place(draw, row, operand.box);
    if (input.geometry && !input.is_member)
      operand.placed =
          new (memory_.loan.allocate<Placed>(1)) Placed(input.geometry->place(draw, operand.box));
  }

  [[gnu::noinline]] const Operand* stack(const Input& input, const Draw& draw, std::int64_t row,
                                         const Operand* inputs, bool wanted) {
    if (!wanted) return nullptr;
    auto* const operand = new (memory_.loan.allocate<Operand>(1)) Operand{.inputs = inputs};
    place(input, draw, row, *operand);
    return operand;
  }

  void write_info(const PreparedDataset& prepared, const Pick& pick, const Draw& draw,
                  std::int64_t sample) const {
    for (std::size_t output = 0; output < assembly_.batch.size(); ++output) {
      const Info info = prepared.dataset.outputs()[output].info;
      if (info != Info::none)
        prepared.info.write(output, pick, info == Info::source ? assembler_.collection_.source_of(pick) : 0,
                            draw, target(sample, output));
    }
  }

  const Assembler& assembler_;
  const Assembly& assembly_;
  const BatchLayout* const layout_;
  GpuPart* const gpu_;
  const Picks& picks_;
  const std::int64_t first_;  // In the assembly, and among those.
  const std::int64_t first_pick_;
  const std::int64_t* const row_bytes_ = assembler_.form_->row_bytes().data();
  const bool checks_crops_ = assembler_.form_->crops_may_not_fit();
  ThreadMemory& memory_;
  std::int64_t needed_bytes_ = 0;
};

Assembler::Assembler(Collection collection, const Augment& augment, const Kernels& kernels,
                     const std::optional<AccessPattern>& pattern, const Backend* preferred,
                     const Collation& collation, const Grouping* budget)
    : collection_(std::move(collection)),
      cpu_(kernels),
      backends_{&cpu_},
      context_{std::make_shared<PerProcess<DecodedCache>>(),
               collection_.datasets().at(0)->options().read.inflated_bytes, !pattern} {
  const DefaultFloatMode mode;
  if (preferred != nullptr) backends_.insert(backends_.begin(), preferred);
  std::map<const Dataset*, const PreparedDataset*> known;
  for (const auto& dataset : collection_.datasets()) {
    const PreparedDataset*& prepared = known[dataset.get()];
    if (prepared == nullptr)
      prepared = prepared_
                     .emplace_back(std::make_unique<PreparedDataset>(
                         *dataset, augment, backends_, pattern.value_or(AccessPattern{}), context_,
                         prepared_.empty() ? nullptr : prepared_.back().get()))
                     .get();
    prepared_of_.push_back(prepared);
  }
  form_ = std::make_unique<const BatchForm>(collection_, prepared_of_, collation, budget, kernels);
  types_ = form_->row_types();
  std::int64_t sample_bytes = 0;
  std::int64_t needed_bytes = 1;
  for (const auto& prepared : prepared_) {
    costs_ += prepared->costs;
    // A chunked store, or a buffered one that follows staging, may come to read ahead later.
    reads_ahead_when_warm_ =
        reads_ahead_when_warm_ || prepared->costs.buffered || context_.chunks ||
        std::ranges::any_of(prepared->stores, [](const auto& store) { return store->reads_ahead(false); });
    sample_bytes = std::max(sample_bytes, prepared->costs.sample_bytes);
    needed_bytes = std::max(needed_bytes, prepared->needed_bytes);
    scratch_bytes_ = std::max(scratch_bytes_, prepared->scratch_bytes);
    max_inputs_ = std::max(max_inputs_, std::ssize(prepared->stores));
    max_views_ = std::max<std::int64_t>(max_views_, prepared->regions.views());
    max_jobs_ = std::max(max_jobs_, std::ssize(prepared->chosen[0]));
  }
  costs_.sample_bytes = sample_bytes * form_->typical_samples();
  costs_.chunks.sample *= form_->typical_samples();
  scratch_bytes_ += form_->scratch_bytes();
  for (const std::int64_t bytes : form_->row_bytes()) output_bytes_ += bytes;
  prefetch_distance_ = std::clamp<std::int64_t>(8192 / needed_bytes, 1, 16);
  // A whole sample of many variables would push itself out of the cache.
  const bool prefetches_next = std::ranges::any_of(prepared_[0]->regions.recipes(),
                                                   [](const Recipe& recipe) { return recipe.offset > 0; }) &&
                               needed_bytes / max_jobs_ >= min_prefetching_fragment_bytes;
  jobs_ahead_ = prefetches_next ? 1 : prefetch_distance_ * max_jobs_;
  if (!form_->needs_layout()) fixed_rows_ = FixedRows::find(collection_, prepared_of_, cpu_);
  if (form_->needs_layout()) plain_sequences_ = PlainSequences::find(collection_, prepared_of_, cpu_);
}

void Assembler::resolve(Picks& picks, std::int64_t epoch) const {
  const bool packed = collection_.rows().length > 0;
  if (!packed) picks.drawn = collection_.picks(picks.indices, epoch);
  if (!form_->needs_layout() || !picks.drawn.empty()) return;
  picks.drawn.reserve(picks.indices.size() * collection_.rows().typical_samples);
  if (!packed) {
    for (const std::int64_t index : picks.indices) picks.drawn.push_back(collection_.pick(index));
    return;
  }
  picks.starts = {0};
  for (const std::int64_t index : picks.indices) {
    collection_.unpack(index, epoch, picks.drawn, picks.pieces);
    for (Pick& pick : std::span(picks.drawn).subspan(picks.starts.back())) {
      if (picks.first_visit) pick.visit = *picks.first_visit + std::ssize(picks.starts) - 1;
    }
    picks.starts.push_back(std::ssize(picks.drawn));
  }
  picks.first_visit.reset();
}

std::int64_t Assembler::run_round(const Assembly& assembly, std::int64_t first, Lease& lease,
                                  BytesRead& bytes) const {
  if (assembly.gpu != nullptr) return Round(*this, assembly, first, lease).run(bytes);
  std::int64_t written = fixed_rows_ ? fixed_rows_->run(assembly, first, lease, bytes) : 0;
  if (plain_sequences_) written = plain_sequences_->run(assembly, first, lease, bytes);
  return written > 0 ? written : Round(*this, assembly, first, lease).run(bytes);
}

BytesRead Assembler::assemble(const Assembly& assembly, Lease& lease) const {
  const DefaultFloatMode mode;
  BytesRead bytes;
  HeldChunks held;
  for (std::int64_t first = 0; first < assembly.count; held.end_round()) {
    if (lease.has_slots()) {
      first += run_round(assembly, first, lease, bytes);
      continue;
    }
    Lease own;
    first += run_round(assembly, first, own, bytes);
    own.verify();
    bytes.staged = bytes.staged || own.any_staged();
  }
  return bytes;
}

void Assembler::read(std::span<const std::int64_t> indices, std::span<std::byte* const> batch,
                     std::uint64_t epoch_key, std::int64_t epoch) const {
  std::vector<std::int64_t> checked(indices.size());
  std::ranges::transform(indices, checked.begin(),
                         [&](std::int64_t index) { return collection_.checked(index); });
  read({checked, epoch_key, {}, collection_.picks(checked, epoch)}, batch);
}

void Assembler::read(const BatchLayout& layout, std::span<std::byte* const> batch) const {
  arm_fault_guard();
  Lease none;
  layout.write_totals(batch);
  repeat_until_settled([&] {
    assemble({.picks = {}, .count = layout.picks().size(), .batch = batch, .layout = &layout}, none);
  });
}

void Assembler::read(const Picks& picks, std::span<std::byte* const> batch) const {
  if (form_->needs_layout()) refuse("Samples of unequal shape are read by a loader, or with a BatchLayout.");
  arm_fault_guard();
  Lease none;
  repeat_until_settled([&] { assemble({picks, std::ssize(picks.indices), batch}, none); });
}

}  // namespace fastshard
