#include "fastshard/assembly/assembler.hpp"

#include "fastshard/files/fault_guard.hpp"
#include "fastshard/kernels/float_mode.hpp"
#include "fastshard/store/box_copy.hpp"

namespace fastshard {
namespace {

// A round ends at either, which bounds the files that one thread holds and keeps its copies in the cache.
constexpr std::int64_t max_round_inputs = 512;
constexpr std::int64_t max_round_loan_bytes = 256 << 10;
constexpr std::int64_t min_joined_samples = 4;
// Fragments of this size take long enough to hide the fetching of the next.
constexpr std::int64_t min_prefetching_fragment_bytes = 16 << 10;

std::string describe(const std::vector<TensorType>& types) {
  std::string text;
  for (const TensorType& type : types)
    text += concat(text.empty() ? "" : ", ", name_of(type.dtype), ' ', type.shape);
  return text;
}

// A box that is resampled, or must be copied before the kernels can read it: into C order, or for its
// padding.
struct Detour {
  Box box;
  BoxView stored;
  BoxView plain;  // Its data is null if that is the copy in C order.
  Draw draw;
  bool padded;
  const BoxView* members = nullptr;  // For a stack, in place of `stored`.
};

// What is left to do for one route of one sample.
struct Work {
  const std::byte* source = nullptr;
  const Sweeps* sweeps = nullptr;
  const Detour* detour = nullptr;
  const Padder* padder = nullptr;
  const FieldRoute* route = nullptr;  // Null if nothing is.
  const Draw* draw = nullptr;         // For a finisher.
};

std::int64_t bytes_in(const Box& box) {
  if (!box.region->moves) return box.region->bytes;
  std::int64_t bytes = size_of(box.region->array->dtype);
  for (int axis = 0; axis < std::ssize(box.region->axes); ++axis) bytes *= box.count(axis);
  return bytes;
}

// Reused, since a round may take only microseconds.
struct ThreadMemory {
  struct Served {
    BoxView view;
    const Detour* detour;
  };

  Loan loan;
  std::vector<Served> served;
  std::vector<Work> work;
  std::vector<const std::byte*> sources;
  std::vector<Seam> seams;
  std::vector<std::byte> scratch;
};

thread_local ThreadMemory thread_memory;

}  // namespace

// A few samples. First all is done that can block, allocate or throw. Then mapped memory is read, under
// the fault guard.
class Assembler::Round {
 public:
  Round(const Assembler& assembler, const Assembly& assembly, std::int64_t first, Lease& lease)
      : assembler_(assembler),
        assembly_(assembly),
        first_(first),
        memory_(thread_memory),
        outputs_(std::ssize(assembler.type_bytes_)),
        routes_(assembler.max_routes_) {
    FieldProgram::trim_cache();
    memory_.loan.renew(&lease);
    memory_.loan.bytes_read = 0;
    memory_.loan.staged = false;
    memory_.served.resize(assembler.max_inputs_);
  }
  Round(const Round&) = delete;
  Round& operator=(const Round&) = delete;
  ~Round() { memory_.loan.end(); }

  // Returns how many samples it has written.
  std::int64_t run(BytesRead& bytes) {
    const std::int64_t most = std::min(
        assembly_.count - first_, max_round_inputs / std::max<std::int64_t>(assembler_.max_inputs_, 1) + 1);
    const std::int64_t distance = assembler_.prefetch_distance_;
    memory_.work.assign((most + distance) * routes_, {});
    std::int64_t count = 0;
    while (count < most && memory_.loan.allocated_bytes() < max_round_loan_bytes) prepare(count++, true);
    if (assembly_.portion.index == 0)
      bytes = {bytes.read + memory_.loan.bytes_read, bytes.needed + needed_bytes_,
               bytes.staged || memory_.loan.staged};
    const std::int64_t known = std::min(count + distance, std::ssize(assembly_.picks.indices) - first_);
    for (std::int64_t sample = count; sample < known; ++sample) prepare(sample, false);
    // Short rows spend half their time on walks to their pages, which overlap only if started together.
    if (distance > 1) {
      for (const Work& work : std::span(memory_.work).first(count * routes_))
        __builtin_prefetch(work.source, 0, 2);
    }

    if (std::ssize(memory_.scratch) < copy_bytes_ + scratch_bytes_ + cache_line)
      memory_.scratch.resize(copy_bytes_ + scratch_bytes_ + cache_line);
    memory_.seams.assign(assembly_.stream ? outputs_ : 0, {});
    memory_.sources.assign(known + Sweep::joined_ahead, nullptr);
    const void* fault = run_guarded([&] {
      for (std::int64_t route = 0; route < routes_ && count >= min_joined_samples; ++route)
        write_joined(route, count);
      write(count);
    });
    for (Seam& seam : memory_.seams) assembler_.kernels_.finish(seam);
    if (fault != nullptr) memory_.loan.lease().report_fault(fault);
    return count;
  }

 private:
  std::byte* target(std::int64_t sample, std::int64_t output) const {
    return assembly_.batch[output] +
           (assembly_.first_slot + first_ + sample) * assembler_.type_bytes_[output];
  }

  const Detour* plan_detour(const Box& box, const BoxView& view, const Draw& draw, bool padded,
                            bool resampled) {
    auto* detour = new (memory_.loan.allocate<Detour>(1)) Detour{box, view, view, draw, padded};
    if (view.is_plain() || (resampled && !view.big_endian)) return detour;
    auto* strides = memory_.loan.allocate<std::int64_t>(std::ssize(box.region->axes));
    fill_dense_strides(box, strides);
    detour->plain = {nullptr, strides, box.region->indexed};
    copy_bytes_ = std::max(copy_bytes_, whole_lines(bytes_in(box)));
    return detour;
  }

  // A sample that is not `wanted` is only for prefetching, and is left out where that would cost a copy.
  void prepare(std::int64_t sample, bool wanted) {
    assembler_.with_draw(
        assembly_.picks, first_ + sample,
        [&](const PreparedDataset& prepared, const Pick& pick, const Draw& draw) {
          const BoxView* ready = assembly_.ready.empty()
                                     ? nullptr
                                     : &assembly_.ready[(first_ + sample) * assembler_.max_inputs_];
          ThreadMemory::Served* const served = memory_.served.data();
          prepared.regions.for_each_box(draw, [&](std::size_t input, const Box& box, bool overhangs) {
            BoxView& view = served[input].view;
            if (ready != nullptr && ready[input].data != nullptr) {
              view = ready[input];
            } else if (wanted || prepared.stores[input]->serves_in_place()) {
              new (&view) BoxView(
                  prepared.stores[input]->view(box, memory_.loan));  // A copy would wait for its stores.
              needed_bytes_ += bytes_in(box);
            } else {
              view = {};
            }
            const Input& wanting = prepared.regions.inputs()[input];
            const bool resampled = wanting.geometry.has_value();
            served[input].detour = (overhangs || resampled || !view.is_plain()) && !wanting.is_member
                                       ? plan_detour(box, view, draw, overhangs, resampled)
                                       : nullptr;
          });
          plan_routes(prepared, draw, wanted, &memory_.work[sample * routes_]);
          if (!prepared.has_info || !wanted || assembly_.portion.index > 0) return;
          for (std::int64_t output = 0; output < outputs_; ++output) {
            const Info info = prepared.dataset.outputs()[output].info;
            if (info != Info::none)
              prepared.info.write(info, pick,
                                  info == Info::source ? assembler_.collection_.source_of(pick) : 0, draw,
                                  target(sample, output));
          }
        });
  }

  [[gnu::always_inline]] void plan_routes(const PreparedDataset& prepared, const Draw& draw, bool wanted,
                                          Work* work) {
    for (const FieldRoutes& routes : prepared.routes) {
      const FieldRoute& route = routes[draw];
      if (route.stacker == nullptr) {
        const auto& [view, detour] = memory_.served[route.input];
        if (view.data != nullptr) *work = plan_work(route, view, detour, draw);
      } else if (wanted) {
        *work = plan_stacking(route, prepared.dataset.scenes(), draw);
      }
      ++work;
    }
  }

  [[gnu::noinline]] Work plan_stacking(const FieldRoute& route, const Scenes& scenes, const Draw& draw) {
    const Input& input = route.stacker->input();
    auto* const views = memory_.loan.allocate<BoxView>(std::ssize(input.members));
    for (std::size_t i = 0; i < input.members.size(); ++i)
      new (views + i) BoxView(memory_.served[input.members[i].input].view);
    Box box;
    const bool overhangs = input.place(draw, scenes.first_row(draw.patch.scene), box);
    const BoxView copy = route.stacker->view_of(box, memory_.loan);
    copy_bytes_ = std::max(copy_bytes_, route.stacker->bytes());
    return plan_work(route, copy,
                     new (memory_.loan.allocate<Detour>(1)) Detour{box, {}, copy, draw, overhangs, views},
                     draw);
  }

  [[gnu::always_inline]] Work plan_work(const FieldRoute& route, const BoxView& view, const Detour* detour,
                                        const Draw& draw) {
    Work work{view.data, nullptr, detour, nullptr, &route};
    std::int64_t bytes = 0;
    if (const FieldProgram* program = route.program.get()) {
      if (detour != nullptr && detour->padded) work.padder = program->padder();
      work.sweeps = work.padder != nullptr ? &program->sweeps(work.padder->layout(), draw, true)
                                           : &program->sweeps(detour != nullptr ? detour->plain : view, draw);
      bytes = work.sweeps->scratch_bytes() + (work.padder != nullptr ? work.padder->scratch_bytes() : 0);
    }
    if (route.finisher) {
      work.draw = new (memory_.loan.allocate<Draw>(1)) Draw(draw);
      bytes = route.finisher->planes_bytes() + std::max(bytes, route.finisher->scratch_bytes());
    }
    scratch_bytes_ = std::max(scratch_bytes_, bytes);
    return work;
  }

  // Takes stretches of short rows that need the same work off the list. Runs under the fault guard.
  void write_joined(std::int64_t route, std::int64_t count) const {
    const auto work_of = [&](std::int64_t sample) -> Work& { return memory_.work[sample * routes_ + route]; };
    const auto plain_sweeps = [&](std::int64_t sample) {
      const Work& work = work_of(sample);
      return work.detour == nullptr && work.draw == nullptr ? work.sweeps : nullptr;
    };
    const std::span sources(memory_.sources);
    for (std::int64_t first = 0, end = 1; first < count; first = end++) {
      const Sweeps* sweeps = plain_sweeps(first);
      if (sweeps == nullptr || sweeps->joined_sample_bytes() == 0) return;
      const auto output = static_cast<std::int64_t>(work_of(first).route->output);
      if (sweeps->joined_sample_bytes() != assembler_.type_bytes_[output]) return;  // A fragment of a stack.
      while (end < count && plain_sweeps(end) == sweeps) ++end;
      if (end - first < min_joined_samples) continue;
      const std::int64_t known =
          std::min(end + assembler_.prefetch_distance_, std::ssize(sources) - Sweep::joined_ahead);
      for (std::int64_t sample = first; sample < known; ++sample) sources[sample] = work_of(sample).source;
      for (std::int64_t sample = first; sample < end; ++sample) work_of(sample).route = nullptr;
      sweeps->first().run_joined(&sources[first], end - first, target(first, output),
                                 assembly_.stream ? &memory_.seams[output] : nullptr);
    }
  }

  // Runs under the fault guard, so it may own nothing.
  void write(std::int64_t count) const {
    std::byte* const copy =
        memory_.scratch.data() + (-reinterpret_cast<std::uintptr_t>(memory_.scratch.data()) % cache_line);
    const std::int64_t ahead =
        assembler_.prefetches_next_route_ ? 1 : assembler_.prefetch_distance_ * routes_;
    const Work* work = memory_.work.data();
    const Detour* copied = nullptr;
    for (std::int64_t sample = 0; sample < count; ++sample) {
      for (const Work* const end = work + routes_; work != end; ++work) {
        if (work->route == nullptr) continue;
        const auto output = static_cast<std::int64_t>(work->route->output);
        Transfer transfer{
            work->source, target(sample, output) + work->route->offset,        copy + copy_bytes_,
            {},           assembly_.stream ? &memory_.seams[output] : nullptr, assembly_.portion};
        if (const Work& later = work[ahead]; later.sweeps != nullptr && later.detour == nullptr)
          transfer.upcoming = {later.source, &later.sweeps->first()};
        if (work->detour == nullptr && work->draw == nullptr) {
          work->sweeps->run(transfer);
        } else {
          take_detour(*work, copy, copied, transfer);
        }
      }
    }
  }

  // `copied` is what `copy` holds.
  static void take_detour(const Work& work, std::byte* copy, const Detour*& copied, Transfer transfer) {
    const Finisher* const finisher = work.route->finisher.get();
    const Detour* const detour = work.detour;
    BoxView plain = detour != nullptr ? detour->plain : BoxView{transfer.source};
    if (work.sweeps != nullptr || finisher != nullptr ||
        plain.data == nullptr) {  // Threads cannot share these.
      if (transfer.portion.index > 0) return;
      transfer.portion.count = 1;
    }
    if (plain.data == nullptr) {
      if (std::exchange(copied, detour) != detour) {
        detour->members != nullptr ? work.route->stacker->run(detour->box, detour->members, copy)
                                   : copy_dense(detour->box, detour->stored, copy);
      }
      transfer.source = plain.data = copy;
    }
    Transfer last = transfer;
    if (finisher != nullptr) {
      transfer.seam = nullptr;
      if (finisher->planes_bytes() > 0) transfer.target = transfer.scratch;
      last.scratch = transfer.scratch += finisher->planes_bytes();
    }
    if (work.padder != nullptr) {
      work.padder->run(detour->box, plain, detour->draw, transfer.scratch);
      transfer.source = std::exchange(transfer.scratch, transfer.scratch + work.padder->scratch_bytes());
    }
    work.sweeps != nullptr ? work.sweeps->run(transfer)
                           : work.route->resampler->run(detour->box, plain, detour->draw, transfer);
    if (finisher != nullptr) finisher->run(*work.draw, transfer.target, last);
  }

  const Assembler& assembler_;
  const Assembly& assembly_;
  const std::int64_t first_;
  ThreadMemory& memory_;
  const std::int64_t outputs_;
  const std::int64_t routes_;
  std::int64_t needed_bytes_ = 0;
  std::int64_t copy_bytes_ = 0;
  std::int64_t scratch_bytes_ = 0;
};

Assembler::Assembler(Collection collection, const Augment& augment, const Kernels& kernels,
                     const std::optional<AccessPattern>& pattern)
    : collection_(std::move(collection)),
      kernels_(kernels),
      context_{std::make_shared<PerProcess<DecodedCache>>(),
               collection_.datasets().at(0)->options().read.inflated_bytes, !pattern} {
  const DefaultFloatMode mode;
  std::map<const Dataset*, const PreparedDataset*> known;
  for (const auto& dataset : collection_.datasets()) {
    const PreparedDataset*& prepared = known[dataset.get()];
    if (prepared == nullptr)
      prepared = prepared_
                     .emplace_back(std::make_unique<PreparedDataset>(
                         *dataset, augment, kernels, pattern.value_or(AccessPattern{}), context_,
                         prepared_.empty() ? nullptr : prepared_.back().get()))
                     .get();
    prepared_of_.push_back(prepared);
  }
  std::int64_t sample_bytes = 0;
  std::int64_t needed_bytes = 1;
  for (const auto& prepared : prepared_) {
    if (prepared->types != types()) {
      refuse("Joined datasets must give the same samples, but one gives ", describe(types()), " and another ",
             describe(prepared->types), ". Make them agree with fields.");
    }
    costs_ += prepared->costs;
    // A chunked store, or a buffered one that follows staging, may come to read ahead later.
    reads_ahead_when_warm_ =
        reads_ahead_when_warm_ || prepared->costs.buffered || context_.chunks ||
        std::ranges::any_of(prepared->stores, [](const auto& store) { return store->reads_ahead(false); });
    sample_bytes = std::max(sample_bytes, prepared->costs.sample_bytes);
    needed_bytes = std::max(needed_bytes, prepared->needed_bytes);
    scratch_bytes_ = std::max(scratch_bytes_, prepared->scratch_bytes);
    max_inputs_ = std::max(max_inputs_, std::ssize(prepared->stores));
    max_routes_ = std::max(max_routes_, std::ssize(prepared->routes));
  }
  costs_.sample_bytes = sample_bytes;
  for (const TensorType& type : types()) output_bytes_ += type_bytes_.emplace_back(type.bytes());
  prefetch_distance_ = std::clamp<std::int64_t>(8192 / needed_bytes, 1, 16);
  // A whole sample of many variables would push itself out of the cache.
  const auto is_later_fragment = [](const Regions::FieldInput& field) { return field.offset > 0; };
  prefetches_next_route_ = std::ranges::any_of(prepared_[0]->regions.fields(), is_later_fragment) &&
                           needed_bytes / max_routes_ >= min_prefetching_fragment_bytes;
  fixed_rows_ = FixedRows::find(collection_, prepared_of_, kernels);
}

std::int64_t Assembler::run_round(const Assembly& assembly, std::int64_t first, Lease& lease,
                                  BytesRead& bytes) const {
  const std::int64_t written = fixed_rows_ ? fixed_rows_->run(assembly, first, lease, bytes) : 0;
  return written > 0 ? written : Round(*this, assembly, first, lease).run(bytes);
}

BytesRead Assembler::assemble(const Assembly& assembly, Lease& lease) const {
  const DefaultFloatMode mode;
  BytesRead bytes;
  for (std::int64_t first = 0; first < assembly.count;) {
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

void Assembler::read(const Picks& picks, std::span<std::byte* const> batch) const {
  arm_fault_guard();
  Lease none;
  repeat_until_settled([&] { assemble({picks, std::ssize(picks.indices), batch}, none); });
}

}  // namespace fastshard
