#include "fastshard/pipeline/batch_maker.hpp"

#include "fastshard/base/out_of_memory.hpp"
#include "fastshard/files/fault_guard.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t min_task_bytes = 128 << 10;
constexpr std::int64_t max_task_samples = 4096;
// Below this, waking other threads costs more than it saves.
constexpr std::int64_t min_parallel_bytes = 512 << 10;
// A batch this large leaves the caches before it is used, so writing past them only saves reads.
constexpr std::int64_t min_streamed_bytes = 2 << 20;
constexpr std::int64_t files_per_verifying_task = 32;

// What falls to the task's samples, of the bytes of their whole group. The shares add up exactly.
std::int64_t share_of(std::int64_t bytes, const Span& group, std::int64_t offset, std::int64_t count) {
  const auto before = [&](std::int64_t at) {
    return static_cast<std::int64_t>(static_cast<double>(at - group.offset) /
                                     static_cast<double>(group.count) * static_cast<double>(bytes));
  };
  return before(offset + count) - before(offset);
}

}  // namespace

BatchMaker::BatchMaker(Pipeline& pipeline, const Route& route)
    : pipeline_(pipeline), reader_(pipeline, route), lease_(pipeline.assembler.lease_slots()) {
  for (const auto& prepared : pipeline.assembler.prepared_datasets()) {
    if (prepared->dataset.shards().bytes() > prepared->dataset.options().read.mapped_bytes)
      remapped_.push_back(&prepared->dataset);
  }
}

// Tasks shrink towards the end, so that the threads finish together.
std::vector<BatchMaker::Task> BatchMaker::cut(const std::vector<Request>& requests, std::int64_t from,
                                              std::int64_t to) const {
  const Assembler& assembler = pipeline_.assembler;
  const std::int64_t sample_bytes =
      std::max({assembler.output_bytes(), assembler.costs().sample_bytes / 4, std::int64_t{64}});
  const std::int64_t threads = std::max(pipeline_.options.threads, 1);
  std::vector<Task> tasks;
  for (const Request& request : requests) {
    const std::int64_t end = std::min(to, request.span.end());
    for (std::int64_t at = std::max(from, request.span.offset); at < end;) {
      const std::int64_t bytes = std::max((to - at) * sample_bytes / (2 * threads), min_task_bytes);
      const std::int64_t count =
          std::min(std::clamp<std::int64_t>(bytes / sample_bytes, 1, max_task_samples), end - at);
      const std::int64_t portions =
          threads > 1 && !assembler.costs().copies ? std::max<std::int64_t>(sample_bytes / bytes, 1) : 1;
      const auto crew = portions > 1 ? std::make_shared<Crew>() : nullptr;
      for (std::int64_t portion = 0; portion < portions; ++portion) {
        tasks.push_back({&request,
                         at - request.span.offset,
                         count,
                         std::min(count + assembler.prefetch_distance(), end - at),
                         {portion, portions},
                         crew});
      }
      at += count;
    }
  }
  return tasks;
}

BytesRead BatchMaker::run(const Task& task, const ReadGroup& group) {
  thread_local std::vector<std::int64_t> indices;
  const Assembler& assembler = pipeline_.assembler;
  const Span& span = task.request->span;
  indices.resize(task.known);
  return assembler.assemble({.picks = pipeline_.picks(span, task.first, indices),
                             .count = task.count,
                             .batch = task.request->targets,
                             .first_slot = task.first,
                             .ready = group.ready(span.offset + task.first - group.span.offset),
                             .stream = span.count * assembler.output_bytes() >= min_streamed_bytes,
                             .portion = task.portion,
                             .crew = task.crew.get()},
                            lease_);
}

std::vector<BytesRead> BatchMaker::assemble(const std::vector<Task>& tasks, const ReadGroup& group,
                                            std::int64_t samples, bool alone) {
  const Assembler& assembler = pipeline_.assembler;
  alone = alone ||
          samples * std::max(assembler.costs().sample_bytes, assembler.output_bytes()) < min_parallel_bytes;
  const auto share_out = [&](std::int64_t count, const std::function<void(std::int64_t)>& task) {
    const bool timed = count > 1 && pipeline_.options.threads > 0;
    const std::int64_t start = timed ? thread_cpu_ns() : 0;
    if (alone) {
      for (std::int64_t i = 0; i < count; ++i) task(i);
    } else {
      pipeline_.executor.run(count, task);
    }
    if (timed) shared_cpu_ns_ += thread_cpu_ns() - start;
  };
  arm_fault_guard();
  lease_.start_round();
  std::vector<BytesRead> counts(tasks.size());
  share_out(std::ssize(tasks), [&](std::int64_t i) { counts[i] = run(tasks[i], group); });
  const std::int64_t portions = lease_.used() / files_per_verifying_task + 1;
  share_out(portions, [&](std::int64_t portion) { lease_.verify(portion, portions); });

  BytesRead all{.staged = lease_.any_staged()};
  for (const BytesRead& bytes : counts)
    all = {all.read + bytes.read, all.needed + bytes.needed, all.staged || bytes.staged};
  pipeline_.meter->record_bytes(all.read, all.staged);
  if (all.read == 0) return counts;
  for (const Dataset* dataset : remapped_) dataset->reader().note_mapped_reads(samples, all.read);
  return counts;
}

Buffer BatchMaker::buffer_for(std::size_t output, std::int64_t samples) {
  const TensorType& type = pipeline_.assembler.types()[output];
  const auto purpose = [&] {
    return concat("a batch of ", samples, " samples of ", name_of(type.dtype), ' ', type.shape,
                  ", beside the ", format_bytes(pipeline_.allocated_bytes()),
                  " that the loader and its batches hold");
  };
  return allocating(samples * type.bytes(), purpose,
                    "Lower batch_size or the loader's memory, keep fewer batches",
                    [&] { return pipeline_.batch_pools[output].acquire(samples * type.bytes()); });
}

std::vector<Batch> BatchMaker::make(std::vector<Request> requests, bool alone, const Poll& poll) {
  const Assembler& assembler = pipeline_.assembler;
  std::vector<Batch> batches;
  batches.reserve(requests.size());
  for (auto& [span, targets] : requests) {
    Batch& batch = batches.emplace_back(Batch{span.epoch, span.step, span.count, {}});
    for (std::size_t i = targets.size(); i < assembler.types().size(); ++i) {
      batch.buffers.push_back(buffer_for(i, span.count));
      targets.push_back(batch.buffers.back().get());
    }
  }
  const std::int64_t end = requests.back().span.end();
  for (std::int64_t from = requests.front().span.offset; from < end;) {
    const ReadGroup& group = reader_.await(from, poll);
    const std::int64_t start = monotonic_ns();
    const std::int64_t to = std::min(end, group.span.end());
    std::vector<Task> tasks;
    std::vector<BytesRead> counts;
    allocating(
        assembler.costs().sample_bytes, [] { return "the working copies of a sample, on each thread"; },
        "Lower num_workers or the loader's memory",
        [&] {
          repeat_until_settled([&] {
            tasks = cut(requests, from, to);
            counts = assemble(tasks, group, to - from, alone);
          });
        });
    for (std::size_t i = 0; i < tasks.size(); ++i) {
      const Task& task = tasks[i];
      Batch& batch = batches[task.request - requests.data()];
      const std::int64_t offset = task.request->span.offset + task.first;
      const std::int64_t count = task.portion.index == 0 ? task.count : 0;
      batch.read_bytes += counts[i].read + share_of(group.read_bytes, group.span, offset, count);
      batch.needed_bytes += counts[i].needed + share_of(group.ready_bytes(), group.span, offset, count);
    }
    pipeline_.meter->record_assembly(start, requests.front().span.step);
    from = to;
  }
  pipeline_.peak_bytes = std::max<std::int64_t>(pipeline_.peak_bytes, pipeline_.allocated_bytes());
  reader_.release_before(end);
  return batches;
}

const FileInfo* BatchMaker::slowest_file() {
  const FileInfo* file = reader_.oldest_read();
  for (const auto& prepared : pipeline_.assembler.prepared_datasets())
    file = file != nullptr ? file : prepared->dataset.reader().opening();
  return file;
}

}  // namespace fastshard
