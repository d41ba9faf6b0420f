#include "fastshard/pipeline/loader.hpp"

#include "common.hpp"
#include "fastshard/assembly/gpu_plan.hpp"
#include "fastshard/sampling/budget_plan.hpp"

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
                                     std::int64_t chunk_samples, bool is_mix,
                                     const std::shared_ptr<Grouping>& budget) {
  std::vector<Progress> history;
  history.reserve(entries.size());
  for (const auto& [ranks, batch, then, steps] : entries)
    history.push_back({{ranks, batch, to_tail(then)}, steps});
  return std::make_shared<EpochPlan>(
      Order{samples, seed, shuffle, block_size, neighbours, chunk_samples, is_mix, budget}, epoch,
      Batching{world_size, batch_size, to_tail(tail)}, rank, history);
}

// With a loader, the indices are those that it reads: a subset's in stored order, under block shuffle.
std::vector<std::int64_t> batch_of(const std::shared_ptr<EpochPlan>& plan, std::int64_t step,
                                   const Loader* loader) {
  if (step < 0 || step >= plan->steps()) throw py::index_error("The epoch has no such step.");
  return loader != nullptr ? loader->pipeline().indices_of(plan, step) : plan->indices_of(step);
}

std::int64_t samples_of(const EpochPlan& plan) {
  if (plan.budget() == nullptr) return plan.start_of(plan.steps());
  std::int64_t samples = 0;
  for (std::int64_t step = 0; step < plan.steps(); ++step) samples += plan.budget()->samples_in(step);
  return samples;
}

struct TypedStream {
  std::unique_ptr<Stream> stream;
  std::vector<TensorType> types;
  py::object from_dlpack, from_numpy;  // torch's, which spares linking it. With None it gives arrays.
  std::atomic<bool> closed = false;

  ~TypedStream() {
    const WithoutGil unlocked;  // Its threads may be waiting to call a decoder in Python.
    stream.reset();
  }

  py::object tensor(Buffer& buffer, DType type, const Shape& shape) const {
    if (from_dlpack.is_none()) return to_array(buffer, type, shape);
    const py::object capsule = to_capsule(buffer, type, shape);  // Cheaper, and has bfloat16.
    return capsule ? from_dlpack(capsule) : from_numpy(to_array(buffer, type, shape));
  }

  // Of a batch in supplied buffers, it is the shape.
  py::object value(Batch& batch, std::size_t field) const {
    const TensorType& type = types[field];
    const auto make = [&](Buffer buffer, const Shape& shape) {
      return buffer ? tensor(buffer, type.dtype, shape) : py::tuple(py::cast(shape));
    };
    Buffer buffer = batch.buffers.empty() ? nullptr : std::move(batch.buffers.at(field));
    return batch.layout ? value_of(*batch.layout, field, buffer, make)
                        : make(std::move(buffer), batch.shape(type, field));
  }

  py::object next(bool wait) const {
    std::optional<Batch> batch = stream->try_next();  // A ready batch is not worth losing the GIL for.
    if (!batch && wait) {
      WithoutGil unlocked;
      batch = stream->next(unlocked.poll());
    }
    if (!batch) return py::none();
    py::list values;
    for (std::size_t i = 0; i < types.size(); ++i) values.append(value(*batch, i));
    return py::make_tuple(batch->size, values);
  }
};

#ifdef Py_GIL_DISABLED
using Turn = std::mutex;
#else
struct Turn {  // Holding the GIL is enough.
  static void lock() {}
  static bool try_lock() { return true; }
  static void unlock() {}
};
#endif

// An iterator that delivers and counts a pass's steps, while their batches are ready and up to `end_step`.
struct Shortcut {
  std::shared_ptr<TypedStream> source;
  py::object structure, pass;
  std::int64_t step, end_step;  // `step` is that of the stream's next batch.
  std::shared_ptr<Meter> meter;
  std::atomic<std::int64_t> delivered_ns;
  Turn turn;  // For taking a batch and counting it, as one.
  static inline py::handle name;

  // Once it has returned, no thread moves `step` on.
  void close() {
    std::unique_lock lock(turn, std::try_to_lock);
    if (!lock) {
      const WithoutGil unlocked;  // The holder may be waiting for a collection, and that for this thread.
      lock.lock();
    }
    end_step = 0;
  }

  PyObject* next() {
    std::unique_lock lock(turn, std::try_to_lock);  // It never waits, as a fork may have left it taken.
    if (!lock || step >= end_step || source->closed || py::getattr(pass, name).cast<std::int64_t>() != step)
      return nullptr;
    const std::int64_t start_ns = monotonic_ns(), taken = step;
    std::optional<Batch> batch = source->stream->try_next();
    if (!batch) return nullptr;
    py::setattr(pass, name, py::int_(++step));  // Now, as making the batch may let another thread in.
    lock.unlock();
    try {
      py::object nested = nest(structure, [&](std::size_t i) { return source->value(*batch, i); }, true);
      const std::int64_t now = monotonic_ns(), previous_ns = delivered_ns.load(std::memory_order_relaxed);
      delivered_ns.store(now, std::memory_order_relaxed);
      meter->record_delivery(previous_ns, start_ns, now, batch->size, taken, false);
      return nested.release().ptr();
    } catch (const std::exception&) {
      py::setattr(pass, name, py::int_(taken));
      throw;
    }
  }

  // As slots of the type, since pybind11's dispatch would add a tenth.
  static void make_iterator(PyHeapTypeObject* type) {
    name = PyUnicode_InternFromString("step");
    type->ht_type.tp_iter = PyObject_SelfIter;
    type->ht_type.tp_iternext = [](PyObject* self) -> PyObject* {
      try {
        return py::handle(self).cast<Shortcut&>().next();
      } catch (py::error_already_set& error) {
        error.restore();
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the long way meets it, and reports.
      }
      return nullptr;
    };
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
  py::list gpu;
  if (pipeline.gpu) {
    gpu.append(pipeline.gpu->describe());
    for (const std::string& note : pipeline.gpu->notes()) gpu.append(decode(note));
  }
  const ReadCost cost = loader.read_cost();
  return py::dict(
      "instruction_set"_a = pipeline.assembler.kernels().name, "executor"_a = pipeline.executor.name(),
      "threads"_a = pipeline.options.threads, "memory"_a = memory.describe(), "queue"_a = memory.queue,
      "batch_bytes"_a = memory.batch_bytes, "read_bytes"_a = cost.read, "needed_bytes"_a = cost.needed,
      "random"_a = random, "read_group_samples"_a = memory.read_group_samples,
      "read_groups"_a = memory.read_groups, "scalar_work"_a = scalar_work, "gpu"_a = gpu,
      "row_bytes"_a = pipeline.assembler.form().row_bytes());
}

void bind_stream(py::module_& module) {
  py::class_<TypedStream, std::shared_ptr<TypedStream>>(module, "Stream")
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
      .def("close", [](TypedStream& self) {
        self.closed = true;
        const WithoutGil unlocked;
        return self.stream->close();
      });
  py::class_<Shortcut>(module, "Shortcut", py::custom_type_setup(Shortcut::make_iterator))
      .def(py::init<std::shared_ptr<TypedStream>, py::object, py::object, std::int64_t, std::int64_t,
                    std::shared_ptr<Meter>, std::int64_t>())
      .def("close", &Shortcut::close)
      .def_readonly("step", &Shortcut::step)
      .def_property_readonly("delivered_ns", [](const Shortcut& self) { return self.delivered_ns.load(); });
}

}  // namespace

void bind_loader(py::module_& module) {
  bind_stream(module);
  module.def("nest", [](py::handle structure, const py::sequence& values, bool lists) {
    return nest(structure, [&](std::size_t i) -> py::object { return values[i]; }, lists);
  });
  py::enum_<Meter::Work>(module, "Work")
      .value("fetch", Meter::Work::fetch)
      .value("map", Meter::Work::map)
      .value("transform", Meter::Work::transform);
  py::class_<Meter, std::shared_ptr<Meter>>(module, "Meter")
      .def(py::init<>())
      .def("record_delivery", &Meter::record_delivery)
      .def("record_work", &Meter::record_work)
      .def("record_wait_for", &Meter::record_wait_for)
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
                       const std::shared_ptr<Meter>& meter, const std::optional<Drawing>& drawing,
                       const std::optional<Collation>& collation, const std::shared_ptr<Grouping>& budget,
                       bool pinned, const std::optional<std::tuple<int, std::int64_t, bool>>& gpu) {
             LoaderOptions options{batch_size,    shuffle,       seed,       block_size, augment,
                                   to_tail(tail), rank,          world_size, threads,    prefetch,
                                   memory,        extra_batches, timeout};
             options.drawing = drawing;
             options.collation = collation.value_or(Collation{});
             options.budget = budget;
             options.pinned = pinned;
             if (gpu) options.gpu = GpuOptions{std::get<0>(*gpu), std::get<1>(*gpu), std::get<2>(*gpu)};
             return std::make_unique<Loader>(collection, options, meter);
           }),
           "collection"_a, "augment"_a, py::kw_only(), "batch_size"_a, "shuffle"_a = false, "seed"_a = 0,
           "block_size"_a = 0, "tail"_a = "exact", "rank"_a = 0, "world_size"_a = 1, "threads"_a,
           "prefetch"_a = 0, "memory"_a, "extra_batches"_a = 0, "timeout"_a = 0.0, "meter"_a = py::none(),
           "drawing"_a = py::none(), "collation"_a = py::none(), "budget"_a = py::none(), "pinned"_a = false,
           "gpu"_a = py::none())
      .def(
          "start",
          [](const Loader& loader, const std::shared_ptr<EpochPlan>& plan, std::int64_t first_step,
             std::optional<std::int64_t> end_step, std::int64_t step_stride, bool endless, bool supplied,
             const py::object& from_dlpack, const py::object& from_numpy) {
            return std::make_shared<TypedStream>(
                loader.start({plan, first_step, end_step, step_stride, endless}, supplied), loader.types(),
                from_dlpack, from_numpy);
          },
          "plan"_a, py::kw_only(), "first_step"_a = 0, "end_step"_a = py::none(), "step_stride"_a = 1,
          "endless"_a = false, "supplied"_a = false, "from_dlpack"_a = py::none(),
          "from_numpy"_a = py::none())
      .def("types", [](const Loader& loader) { return describe(loader.types()); })
      .def_property_readonly(
          "unequal", [](const Loader& loader) { return decode(loader.pipeline().obstacle_to_stacking); })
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
           "is_mix"_a = false, "budget"_a = py::none())
      .def_property_readonly("run_length", &EpochPlan::run_length)
      .def_property_readonly("steps", &EpochPlan::steps)
      .def_property_readonly("dropped",
                             [](const EpochPlan& plan) {
                               return plan.budget() != nullptr ? plan.budget()->dropped()
                                                               : plan.partition().dropped();
                             })
      .def_property_readonly("repeated",
                             [](const EpochPlan& plan) {
                               return plan.budget() != nullptr ? plan.budget()->repeated()
                                                               : plan.partition().repeated();
                             })
      .def_property_readonly("samples", samples_of)
      .def("start_of", &EpochPlan::start_of, "step"_a)
      .def("batch", batch_of, "step"_a, "loader"_a = py::none());
}

}  // namespace fastshard::bindings
