#include "fastshard/pipeline/batch_maker.hpp"

#include "fastshard/assembly/gpu_part.hpp"
#include "fastshard/base/out_of_memory.hpp"
#include "fastshard/files/fault_guard.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t min_task_bytes = 128 << 10;
// Even on many threads, the lock between tasks this long is seldom contended.
constexpr std::int64_t long_task_bytes = 2 << 20;
constexpr std::int64_t max_task_samples = 4096;
// Below this, waking other threads costs more than it saves.
constexpr std::int64_t min_parallel_bytes = 512 << 10;
// A batch this large leaves the caches before it is used, so writing past them only saves reads.
constexpr std::int64_t min_streamed_bytes = 2 << 20;
constexpr std::int64_t files_per_verifying_task = 32;

// What falls to the samples `from` to `to`, of the bytes of their whole group. The shares add up exactly.
std::int64_t share_of(std::int64_t bytes, const Span& group, std::int64_t from, std::int64_t to) {
  const auto before = [&](std::int64_t at) {
    return static_cast<std::int64_t>(static_cast<double>(at - group.offset) /
                                     static_cast<double>(group.count) * static_cast<double>(bytes));
  };
  return before(to) - before(from);
}

}  // namespace

Shape Batch::shape(const TensorType& type, std::size_t field) const {
  if (layout && layout->is_apart())
    refuse("These samples come apart. Their shapes are in the batch's layout.");
  if (layout) return layout->tensors(field)[0].shape;
  Shape extents(type.shape.size() + 1, size);
  std::ranges::copy(type.shape, extents.begin() + 1);
  return extents;
}

bool BatchMaker::Lot::has_task() const {
  if (error) return false;
  return phase == Phase::assemble ? next.offset < to
                                  : phase == Phase::verify && next.portion.index < next.portion.count;
}

void BatchMaker::Lot::start() {
  phase = Phase::assemble;
  next = {this, phase, from};
  bytes.assign(requests.size(), {});
}

BatchMaker::BatchMaker(Pipeline& pipeline, const Route& route)
    : pipeline_(pipeline),
      sample_bytes_(std::max(
          {pipeline.assembler.form().typical_bytes(), pipeline.assembler.costs().sample_bytes / 4,
           pipeline.assembler.costs().chunks.sample / 8 / std::ssize(pipeline.assembler.prepared_datasets()),
           std::int64_t{64}})),
      reader_(pipeline, route) {
  for (const auto& prepared : pipeline.assembler.prepared_datasets()) {
    if (prepared->dataset.shards().bytes() > prepared->dataset.options().read.mapped_bytes)
      remapped_.push_back(&prepared->dataset);
  }
}

void BatchMaker::request(Span span, Targets targets) {
  Batch batch{span.epoch, span.step, span.count, {}};
  if (targets.parcel) batch.span = span;
  batch.parcel = std::move(targets.parcel);
  requests_.push_back({std::move(span), std::move(targets.addresses), std::move(batch)});
  ++unopened_;
}

// The next lot is opened once the last is begun, so that it is there before the tasks run out.
bool BatchMaker::can_open(bool may_wait) {
  if (unopened_ == 0 || std::ssize(lots_) >= pipeline_.memory.lots) return false;
  if (!lots_.empty()) {
    const Lot& last = lots_.back();
    if (last.error || last.phase == Phase::open || (last.has_task() && last.running + last.work_ns == 0))
      return false;
  }
  return may_wait || reader_.has(opened_to_);
}

bool BatchMaker::has_task(bool may_wait) {
  return std::ranges::any_of(lots_, &Lot::has_task) || can_open(may_wait);
}

bool BatchMaker::is_worth_sharing() const {
  const std::int64_t bytes = std::max(pipeline_.assembler.costs().sample_bytes, sample_bytes_);
  return std::ranges::any_of(lots_, [&](const Lot& lot) {
    return lot.phase != Phase::open && (lot.to - lot.from) * bytes >= min_parallel_bytes;
  });
}

std::optional<BatchMaker::Task> BatchMaker::take(bool may_wait) {
  const auto lot = std::ranges::find_if(lots_, &Lot::has_task);
  const bool found = lot != lots_.end();
  if ((!found || lot->phase == Phase::assemble) && can_open(may_wait && !found)) return start_lot();
  if (!found) return std::nullopt;
  ++lot->running;
  if (lot->phase == Phase::assemble) return cut(*lot);
  Task task = lot->next;
  ++lot->next.portion.index;
  return task;
}

BatchMaker::Task BatchMaker::start_lot() {
  Lot& lot = lots_.emplace_back();
  const auto first = requests_.end() - unopened_;
  for (auto request = first; request != first + std::min(unopened_, pipeline_.memory.group); ++request)
    lot.requests.push_back(&*request);
  lot.from = opened_to_;
  lot.running = 1;
  if (!leases_.empty()) {
    lot.lease = std::move(leases_.front());
    leases_.pop_front();
  }
  return {&lot, Phase::open};
}

// Tasks shrink with the work that is left, so that the threads run out of it together. A large lot is
// spread over all of them, which ends it soon, but a sample is shared only if there are too few.
BatchMaker::Task BatchMaker::cut(Lot& lot) const {
  Task& next = lot.next;
  if (next.portion.index == 0) {
    const std::int64_t threads = std::max(pipeline_.options.threads, 1);
    const std::int64_t size = lot.to - lot.from;
    const std::int64_t lots_after = lot.from == 0 ? 0 : pipeline_.memory.lots - 1;  // The first is awaited.
    const std::int64_t left = std::min(requests_.back().span.end(), lot.to + lots_after * size) - next.offset;
    const std::int64_t bytes = std::max(left * sample_bytes_ / (2 * threads - 1), min_task_bytes);
    // Threads that share chunks stay close together, or those would leave the cache in between.
    const bool close = pipeline_.assembler.costs().chunks.shared > 0;
    const std::int64_t most =
        std::max(size * sample_bytes_ / threads, close ? min_task_bytes : long_task_bytes);
    next.count =
        std::min(std::clamp<std::int64_t>(std::min(bytes, most) / sample_bytes_, 1, max_task_samples),
                 lot.to - next.offset);
    next.portion.count = std::min({(sample_bytes_ + bytes - 1) / bytes, pipeline_.memory.portions,
                                   std::max<std::int64_t>(sample_bytes_ / min_task_bytes, 1)});
    if (next.portion.count > 1) next.sample = std::make_shared<SharedSample>();
  }
  Task task = next;
  if (++next.portion.index == next.portion.count) next = {&lot, Phase::assemble, next.offset + next.count};
  return task;
}

Buffer BatchMaker::buffer_for(std::size_t output, const Batch& batch) {
  const TensorType& type = pipeline_.assembler.types()[output];
  const std::int64_t bytes = batch.layout ? batch.layout->bytes(output) : batch.size * type.bytes();
  const auto purpose = [&] {
    return concat("a batch of ", batch.size, " samples of ", name_of(type.dtype), ' ', type.shape,
                  ", beside the ", format_bytes(pipeline_.allocated_bytes()),
                  " that the loader and its batches hold");
  };
  return allocating(bytes, purpose, "Lower batch_size or the loader's memory, keep fewer batches",
                    [&] { return pipeline_.batch_pools[output].acquire(bytes); });
}

// Unless an earlier lot has.
void BatchMaker::start_batch(Request& request) {
  auto& [span, targets, batch] = request;
  const BatchForm& form = pipeline_.assembler.form();
  const bool lays_out = form.needs_layout() && !batch.layout;
  if (lays_out) {
    std::vector<std::int64_t> indices(span.count);
    batch.layout = std::make_shared<const BatchLayout>(form, pipeline_.picks(span, 0, indices), span.count);
    batch.size = batch.layout->size();
  }
  if (batch.parcel && targets.empty()) {
    pipeline_.gpu->start(*batch.parcel, batch.layout.get(), batch.size);
    targets = batch.parcel->targets;
  }
  for (std::size_t i = targets.size(); i < form.types().size(); ++i)
    targets.push_back(batch.buffers.emplace_back(buffer_for(i, batch)).get());
  if (lays_out) batch.layout->write_totals(targets);
}

void BatchMaker::open(Lot& lot, const Poll& poll) {
  lot.to = lot.requests.back()->span.end();
  if (lot.to > lot.from) {  // A sampler's batches may be empty.
    lot.group = &reader_.await(lot.from, poll);
    lot.to = std::min(lot.to, lot.group->span.end());
  }
  lot.opened_ns = monotonic_ns();
  std::erase_if(lot.requests, [&](const Request* request) {
    return request->span.offset >= lot.to && request->span.end() > lot.to;
  });
  for (Request* request : lot.requests) start_batch(*request);
  if (!lot.lease) lot.lease = std::make_unique<Lease>(pipeline_.assembler.lease_slots());
  lot.lease->start_round();
  arm_fault_guard();
}

// A portion of a row is some of its samples.
BytesRead BatchMaker::assemble_laid_out(const Task& task, const Request& request, std::int64_t from,
                                        std::int64_t count) {
  const BatchLayout& layout = *request.batch.layout;
  const std::int64_t first = layout.picks().start(from - request.span.offset);
  const std::int64_t samples = layout.picks().start(from - request.span.offset + count) - first;
  const std::int64_t skipped = task.portion.first(samples);
  std::int64_t bytes = 0;
  for (std::size_t output = 0; output < request.targets.size(); ++output) bytes += layout.bytes(output);
  const ReadGroup& group = *task.lot->group;
  return assemble_part(*task.lot, request.batch,
                       {.picks = {},
                        .count = task.portion.end(samples) - skipped,
                        .batch = request.targets,
                        .first_slot = first + skipped,
                        .ready = group.ready(from - group.span.offset, skipped),
                        .stream = bytes >= min_streamed_bytes && layout.is_all_in_place(),
                        .layout = &layout});
}

BytesRead BatchMaker::assemble_part(const Lot& lot, const Batch& batch, Assembly assembly) {
  if (!batch.parcel) return pipeline_.assembler.assemble(assembly, *lot.lease);
  return assemble_for_gpu(pipeline_.assembler, *pipeline_.gpu, std::move(assembly), *batch.parcel, lot.from,
                          *lot.lease);
}

void BatchMaker::assemble(const Task& task) {
  thread_local std::vector<std::int64_t> indices;
  const Assembler& assembler = pipeline_.assembler;
  Lot& lot = *task.lot;
  for (std::size_t i = 0; i < lot.requests.size(); ++i) {
    const auto& [span, targets, batch] = *lot.requests[i];
    const std::int64_t from = std::max(task.offset, span.offset);
    const std::int64_t count = std::min(task.offset + task.count, span.end()) - from;
    if (count <= 0) continue;
    BytesRead bytes;
    if (batch.layout) {
      bytes = assemble_laid_out(task, *lot.requests[i], from, count);
    } else {
      indices.resize(std::min(count + assembler.prefetch_distance(), std::min(lot.to, span.end()) - from));
      Assembly assembly{.picks = pipeline_.picks(span, from - span.offset, indices),
                        .count = count,
                        .batch = targets,
                        .first_slot = from - span.offset,
                        .ready = lot.group->ready(from - lot.group->span.offset),
                        .stream = span.count * assembler.output_bytes() >= min_streamed_bytes,
                        .portion = task.portion};
      bytes = task.sample ? task.sample->assemble(pipeline_, std::move(assembly), *lot.lease)
                          : assemble_part(lot, batch, std::move(assembly));
    }
    const std::lock_guard lock(lot.counting);
    lot.bytes[i] = lot.bytes[i] + bytes;
  }
}

void BatchMaker::verify(const Lot& lot, Portion portion) {
  lot.lease->verify(portion.index, portion.count);
  const std::int64_t read = std::accumulate(lot.bytes.begin(), lot.bytes.end(), BytesRead{}).read;
  if (portion.index > 0 || read == 0) return;
  for (const Dataset* dataset : remapped_) dataset->reader().note_mapped_reads(lot.to - lot.from, read);
}

void BatchMaker::run(Task& task, const Poll& poll) {
  task.start_ns = monotonic_ns();
  try {
    if (task.phase == Phase::open) open(*task.lot, poll);
    if (task.phase == Phase::verify) verify(*task.lot, task.portion);
    if (task.phase == Phase::assemble) {
      allocating(
          pipeline_.assembler.costs().sample_bytes,
          [] { return "the working copies of a sample, on each thread"; },
          "Lower num_workers or the loader's memory", [&] { assemble(task); });
    }
  } catch (const ReadAgain&) {
    task.error = std::current_exception();
    task.settles = task.phase != Phase::open;
  } catch (...) {
    task.error = std::current_exception();
  }
  task.sample.reset();
  task.end_ns = monotonic_ns();
}

void BatchMaker::finish(const Task& task) {
  Lot& lot = *task.lot;
  if (task.error && !lot.error) {
    lot.error = task.error;
    lot.settles = task.settles;
  }
  if (task.phase != Phase::open) lot.work_ns += task.end_ns - task.start_ns;
  if (--lot.running > 0 || lot.has_task()) return;

  if (lot.error && lot.settles) {
    lot.error = nullptr;
    for (const Request* request : lot.requests) {
      if (request->batch.parcel) request->batch.parcel->discard(lot.from);
    }
    lot.lease->start_round();
    lot.start();
  } else if (lot.error || lot.phase == Phase::verify) {
    lot.phase = Phase::done;
  } else if (lot.phase == Phase::assemble) {
    lot.phase = Phase::verify;
    lot.next = {
        .lot = &lot, .phase = lot.phase, .portion = {0, lot.lease->used() / files_per_verifying_task + 1}};
  } else {
    // While an earlier lot is in flight, the time counts as assembly.
    if (lots_.size() == 1)
      pipeline_.meter->record_stall(lot.opened_ns - std::max(task.start_ns, collected_ns_));
    opened_to_ = lot.to;
    unopened_ -= std::ssize(lot.requests) - (lot.requests.back()->span.end() > lot.to ? 1 : 0);
    lot.start();
    if (!lot.has_task()) lot.phase = Phase::done;
  }
}

void BatchMaker::account(const Lot& lot) {
  const ReadGroup& group = *lot.group;
  BytesRead all{.staged = lot.lease->any_staged()};
  for (std::size_t i = 0; i < lot.requests.size(); ++i) {
    auto& [span, targets, batch] = *lot.requests[i];
    const std::int64_t from = std::max(lot.from, span.offset);
    const std::int64_t to = std::min(lot.to, span.end());
    batch.read_bytes += lot.bytes[i].read + share_of(group.read_bytes, group.span, from, to);
    batch.needed_bytes += lot.bytes[i].needed + share_of(group.ready_bytes(), group.span, from, to);
    all = all + lot.bytes[i];
  }
  const Span& first = lot.requests.front()->span;
  solo_time_ = std::chrono::nanoseconds(lot.work_ns / (lot.to - lot.from) * first.count);
  pipeline_.meter->record_bytes(all.read, all.staged);
  pipeline_.meter->record_assembly(std::max(lot.opened_ns, collected_ns_), first.step);
  collected_ns_ = monotonic_ns();
  pipeline_.peak_bytes = std::max<std::int64_t>(pipeline_.peak_bytes, pipeline_.allocated_bytes());
}

std::optional<std::int64_t> BatchMaker::collect(std::deque<Batch>& ready, std::exception_ptr& error) {
  std::optional<std::int64_t> end;
  for (; !lots_.empty() && lots_.front().phase == Phase::done; lots_.pop_front()) {
    Lot& lot = lots_.front();
    if (lot.error) {
      error = lot.error;
      return lot.from;
    }
    if (lot.group != nullptr) account(lot);
    for (const Request* request : lot.requests) {
      if (request->span.end() > lot.to) break;
      ready.push_back(std::move(requests_.front().batch));
      requests_.pop_front();
    }
    leases_.push_back(std::move(lot.lease));
    end = lot.to;
  }
  return end;
}

const FileInfo* BatchMaker::slowest_file() {
  const FileInfo* file = reader_.oldest_read();
  for (const auto& prepared : pipeline_.assembler.prepared_datasets())
    file = file != nullptr ? file : prepared->dataset.reader().opening();
  return file;
}

}  // namespace fastshard
