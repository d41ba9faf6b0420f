#include "fastshard/pipeline/batch_maker.hpp"

#include "fastshard/storage/fault_guard.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t min_task_bytes = 128 << 10;
constexpr std::int64_t max_task_samples = 4096;
// Below this, waking other threads costs more than it saves.
constexpr std::int64_t min_parallel_bytes = 512 << 10;
// A batch this large leaves the caches before it is used, so writing past them only saves reads.
constexpr std::int64_t min_streamed_bytes = 2 << 20;

}  // namespace

// Tasks shrink towards the end, so that the threads finish together.
std::vector<BatchMaker::Task> BatchMaker::cut(const std::vector<Request>& requests, std::int64_t from,
                                              std::int64_t to) const {
  const Assembler& assembler = workshop_.assembler;
  const std::int64_t sample_bytes =
      std::max({assembler.output_bytes(), assembler.stored_bytes() / 4, std::int64_t{64}});
  const std::int64_t threads = std::max(workshop_.options.threads, 1);
  std::vector<Task> tasks;
  for (const Request& request : requests) {
    const std::int64_t end = std::min(to, request.span.end());
    for (std::int64_t at = std::max(from, request.span.offset); at < end;) {
      const std::int64_t bytes = std::max((to - at) * sample_bytes / (2 * threads), min_task_bytes);
      const std::int64_t count =
          std::min(std::clamp<std::int64_t>(bytes / sample_bytes, 1, max_task_samples), end - at);
      const std::int64_t parts =
          threads > 1 && assembler.can_share_samples() ? std::max<std::int64_t>(sample_bytes / bytes, 1) : 1;
      for (std::int64_t part = 0; part < parts; ++part) {
        tasks.push_back({&request, at - request.span.offset, count,
                         std::min(count + assembler.prefetch_distance(), end - at), part, parts});
      }
      at += count;
    }
  }
  return tasks;
}

void BatchMaker::run(const Task& task, const Stretch& stretch, Lease& lease) const {
  thread_local std::vector<std::int64_t> indices;
  const Assembler& assembler = workshop_.assembler;
  const Span& span = task.request->span;
  indices.resize(task.known);
  workshop_.fill_indices(span, task.first, indices);
  assembler.assemble(
      {.indices = indices,
       .count = task.count,
       .batch = task.request->targets,
       .first_slot = task.first,
       .draw_key = epoch_key(workshop_.options.seed, span.epoch, Purpose::augmentation),
       .position =
           span.given && span.position >= 0 ? std::optional(span.position + task.first) : std::nullopt,
       .loaded = stretch.loaded(span.offset + task.first - stretch.span.offset, assembler.max_inputs()),
       .stream = span.count * assembler.output_bytes() >= min_streamed_bytes,
       .part = task.part,
       .parts = task.parts},
      lease);
}

std::vector<Batch> BatchMaker::make(std::vector<Request> requests, bool alone, const Poll& poll) {
  const Assembler& assembler = workshop_.assembler;
  std::vector<Batch> batches;
  batches.reserve(requests.size());
  for (auto& [span, targets] : requests) {
    Batch& batch = batches.emplace_back(Batch{span.epoch, span.step, span.count, {}});
    for (std::size_t i = targets.size(); i < assembler.types().size(); ++i) {
      batch.buffers.push_back(workshop_.batch_pools[i].acquire(span.count * assembler.types()[i].bytes()));
      targets.push_back(batch.buffers.back().get());
    }
  }
  const std::int64_t end = requests.back().span.end();
  for (std::int64_t from = requests.front().span.offset; from < end;) {
    const Stretch& stretch = reader_.await(from, poll);
    const std::int64_t start = monotonic_ns();
    const std::int64_t to = std::min(end, stretch.span.end());
    const std::vector<Task> tasks = cut(requests, from, to);
    const std::int64_t stored = (to - from) * assembler.stored_bytes();
    repeat_until_settled([&] {
      arm_fault_guard();
      Lease lease(assembler.lease_slots(), &opening_);
      if (alone || std::max(stored, (to - from) * assembler.output_bytes()) < min_parallel_bytes) {
        for (const Task& task : tasks) run(task, stretch, lease);
      } else {
        workshop_.executor.run(std::ssize(tasks), [&](std::int64_t i) { run(tasks[i], stretch, lease); });
      }
      lease.verify();
      if (!stretch.loaded(0, 0).empty()) return;
      workshop_.meter->record_bytes(stored, lease.any_staged());
      for (const auto& dataset : assembler.view().datasets())
        dataset->reader().note_mapped_reads(to - from, stored);
    });
    workshop_.meter->record_assembly(start, requests.front().span.step);
    from = to;
  }
  workshop_.peak_bytes = std::max<std::int64_t>(workshop_.peak_bytes, workshop_.allocated_bytes());
  reader_.release_before(end);
  return batches;
}

const FileInfo* BatchMaker::slowest_file() {
  const FileInfo* reading = reader_.oldest_read();
  return reading != nullptr ? reading : opening_.load();
}

}  // namespace fastshard
