#include "fastshard/pipeline/loader.hpp"

#include "common.hpp"

namespace fastshard::bindings {
namespace {

using py::literals::operator""_a;
using Entry = std::tuple<std::int64_t, std::int64_t, std::string, std::int64_t>;

Tail to_tail(const std::string& name) {
  if (name == "drop") return Tail::drop;
  return name == "pad" ? Tail::pad : Tail::exact;
}

std::shared_ptr<EpochPlan> make_plan(std::int64_t samples, std::uint64_t seed, bool shuffle,
                                     std::int64_t block_size, std::int64_t epoch, std::int64_t world_size,
                                     std::int64_t batch_size, const std::string& tail, std::int64_t rank,
                                     const std::vector<Entry>& entries, std::int64_t neighbours,
                                     std::int64_t chunk_samples, bool is_mix) {
  std::vector<Progress> history;
  history.reserve(entries.size());
  for (const auto& [ranks, batch, then, steps] : entries)
    history.push_back({{ranks, batch, to_tail(then)}, steps});
  return std::make_shared<EpochPlan>(
      Order{samples, seed, shuffle, block_size, neighbours, chunk_samples, is_mix}, epoch,
      Batching{world_size, batch_size, to_tail(tail)}, rank, history);
}

// With a loader, the indices are those that it reads: a subset's in stored order, under block shuffle.
std::vector<std::int64_t> batch_of(const std::shared_ptr<EpochPlan>& plan, std::int64_t step,
                                   const Loader* loader) {
  if (step < 0 || step >= plan->steps()) throw py::index_error("The epoch has no such step.");
  std::vector<std::int64_t> indices(plan->start_of(step + 1) - plan->start_of(step));
  if (loader != nullptr) {
    loader->pipeline().fill_indices({plan, nullptr, plan->epoch(), step, plan->start_of(step)}, 0, indices);
  } else {
    plan->fill(plan->start_of(step), indices);
  }
  return indices;
}

struct TypedStream {
  std::unique_ptr<Stream> stream;
  std::vector<TensorType> types;

  py::object next(bool wait) const {
    std::optional<Batch> batch = stream->try_next();  // A ready batch is not worth losing the GIL for.
    if (!batch && wait) {
      WithoutGil unlocked;
      batch = stream->next(unlocked.poll());
    }
    if (!batch) return py::none();
    py::list arrays;
    for (std::size_t i = 0; i < batch->buffers.size(); ++i)
      arrays.append(to_array(batch->buffers[i], types[i], batch->size));
    return py::make_tuple(batch->size, arrays);
  }
};

py::dict describe_loader(const Loader& loader) {
  const Pipeline& pipeline = loader.pipeline();
  const MemoryPlan& memory = pipeline.memory;
  py::list scalar_work;
  bool random = false;
  for (const auto& prepared : pipeline.assembler.prepared_datasets()) {
    for (const std::string& work : prepared->scalar_work) scalar_work.append(decode(work));
    random = random || prepared->regions.is_random();
  }
  const ReadCost cost = loader.read_cost();
  return py::dict(
      "instruction_set"_a = pipeline.assembler.kernels().name, "executor"_a = pipeline.executor.name(),
      "threads"_a = pipeline.options.threads, "memory"_a = memory.describe(), "queue"_a = memory.queue,
      "batch_bytes"_a = memory.batch_bytes, "read_bytes"_a = cost.read, "needed_bytes"_a = cost.needed,
      "random"_a = random, "read_group_samples"_a = memory.read_group_samples,
      "read_groups"_a = memory.read_groups, "scalar_work"_a = scalar_work);
}

void bind_stream(py::module_& module) {
  py::class_<TypedStream>(module, "Stream")
      .def("next", &TypedStream::next, "wait"_a)
      .def(
          "feed",
          [](const TypedStream& self, std::vector<std::int64_t> indices, std::int64_t epoch,
             std::int64_t step,
             std::int64_t position) { self.stream->feed(std::move(indices), epoch, step, position); },
          "indices"_a, "epoch"_a, "step"_a, "position"_a)
      .def(
          "supply",
          [](const TypedStream& self, const std::vector<std::uintptr_t>& addresses) {
            std::vector<std::byte*> targets(addresses.size());
            std::ranges::transform(addresses, targets.begin(),
                                   [](std::uintptr_t address) { return std::bit_cast<std::byte*>(address); });
            self.stream->supply(std::move(targets));
          },
          "addresses"_a)
      .def("failed", [](const TypedStream& self) { return self.stream->failed(); })
      .def("close", [](const TypedStream& self) {
        const WithoutGil unlocked;
        return self.stream->close();
      });
}

}  // namespace

void bind_loader(py::module_& module) {
  bind_stream(module);
  py::class_<Meter, std::shared_ptr<Meter>>(module, "Meter")
      .def(py::init<>())
      .def("record_delivery", &Meter::record_delivery, "previous_ns"_a, "start_ns"_a, "end_ns"_a, "samples"_a,
           "step"_a, "cold_start"_a)
      .def("counters", &Meter::counters)
      .def("set_tracing", &Meter::set_tracing, "enabled"_a)
      .def("take_events", [](Meter& meter) {
        py::list events;
        for (const Meter::Event& event : meter.take_events()) {
          events.append(
              py::make_tuple(event.name, event.thread, event.start_ns, event.duration_ns, event.step));
        }
        return events;
      });
  py::class_<EpochPlan, std::shared_ptr<EpochPlan>> plan_class(module, "Plan");
  py::class_<Loader>(module, "Loader")
      .def(py::init([](const Collection& collection, const Augment& augment, std::int64_t batch_size,
                       bool shuffle, std::uint64_t seed, std::int64_t block_size, const std::string& tail,
                       std::int64_t rank, std::int64_t world_size, int threads, std::int64_t prefetch,
                       std::int64_t memory, std::int64_t extra_batches, double timeout,
                       const std::shared_ptr<Meter>& meter, const std::optional<Drawing>& drawing) {
             LoaderOptions options{batch_size,    shuffle,       seed,       block_size, augment,
                                   to_tail(tail), rank,          world_size, threads,    prefetch,
                                   memory,        extra_batches, timeout};
             options.drawing = drawing;
             return std::make_unique<Loader>(collection, options, meter);
           }),
           "collection"_a, "augment"_a, py::kw_only(), "batch_size"_a, "shuffle"_a = false, "seed"_a = 0,
           "block_size"_a = 0, "tail"_a = "exact", "rank"_a = 0, "world_size"_a = 1, "threads"_a,
           "prefetch"_a = 0, "memory"_a, "extra_batches"_a = 0, "timeout"_a = 0.0, "meter"_a = py::none(),
           "drawing"_a = py::none())
      .def(
          "start",
          [](const Loader& loader, const std::shared_ptr<EpochPlan>& plan, std::int64_t first_step,
             std::optional<std::int64_t> end_step, std::int64_t step_stride, bool endless, bool supplied) {
            return TypedStream{loader.start({plan, first_step, end_step, step_stride, endless}, supplied),
                               loader.types()};
          },
          "plan"_a, py::kw_only(), "first_step"_a = 0, "end_step"_a = py::none(), "step_stride"_a = 1,
          "endless"_a = false, "supplied"_a = false)
      .def("types", [](const Loader& loader) { return describe(loader.types()); })
      .def("describe", describe_loader)
      .def("decoding",
           [](const Loader& loader) {
             const Decoding found = loader.decoding();
             return py::dict("bytes"_a = found.bytes, "lacking_bytes"_a = found.lacking_bytes,
                             "ratio"_a = found.ratio);
           })
      .def(
          "files_may_be_changing",
          [](const Loader& loader, bool network) {
            const WithoutGil unlocked;
            return loader.files_may_be_changing(network);
          },
          "network"_a)
      .def("forget_decoded", &Loader::forget_decoded)
      .def("counters", &Loader::counters)
      .def("close", &Loader::close);
  plan_class
      .def(py::init(&make_plan), py::kw_only(), "samples"_a, "seed"_a = 0, "shuffle"_a = false,
           "block_size"_a = 0, "epoch"_a = 0, "world_size"_a = 1, "batch_size"_a, "tail"_a = "exact",
           "rank"_a = 0, "history"_a = std::vector<Entry>{}, "neighbours"_a = 1, "chunk_samples"_a = 1,
           "is_mix"_a = false)
      .def_property_readonly("run_length", &EpochPlan::run_length)
      .def_property_readonly("steps", &EpochPlan::steps)
      .def_property_readonly("dropped", [](const EpochPlan& plan) { return plan.partition().dropped(); })
      .def_property_readonly("repeated", [](const EpochPlan& plan) { return plan.partition().repeated(); })
      .def("start_of", &EpochPlan::start_of, "step"_a)
      .def("batch", batch_of, "step"_a, "loader"_a = py::none());
}

}  // namespace fastshard::bindings
