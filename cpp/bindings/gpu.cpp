#include "fastshard/pipeline/gpu.hpp"

#include "common.hpp"

namespace fastshard::bindings {
namespace {

using py::literals::operator""_a;

// Python keeps the tensors. So no destructor of the core needs the GIL, which it could not get at exit.
struct BoundGpu {
  BoundGpu(const Loader& loader, py::function allocate)
      : types(loader.types()), allocator(std::move(allocate)) {
    const WithoutGil unlocked;  // The driver may have to compile the kernels.
    gpu = std::make_shared<Gpu>(loader, [this](std::int64_t bytes) { return lend(bytes); });
  }
  BoundGpu(const BoundGpu&) = delete;
  BoundGpu& operator=(const BoundGpu&) = delete;
  ~BoundGpu() {
    const WithoutGil unlocked;
    gpu->close();
  }

  // The core holds its lock meanwhile, and a signal handler may run, and close the loader.
  struct Lending {
    explicit Lending(BoundGpu& own) : owner(own) { owner.lender = std::this_thread::get_id(); }
    Lending(const Lending&) = delete;
    Lending& operator=(const Lending&) = delete;
    ~Lending() { owner.lender = std::thread::id(); }
    BoundGpu& owner;
  };

  // Only within `make`. What the core has let go of is freed first.
  Buffer lend(std::int64_t bytes) {
    const py::gil_scoped_acquire locked;
    std::erase_if(lent, [](const auto& each) { return each.first.expired(); });
    const Lending lending(*this);
    const py::object tensor = allocator(bytes);
    const Buffer buffer(std::bit_cast<std::byte*>(tensor.attr("data_ptr")().cast<std::uintptr_t>()),
                        [](std::byte*) {});
    lent.emplace_back(buffer, tensor);
    return buffer;
  }

  void close() {
    closes_later = lender == std::this_thread::get_id();
    if (closes_later) return;
    {
      const WithoutGil unlocked;
      gpu->close();
    }
    lent.clear();
  }

  std::vector<TensorType> types;
  py::function allocator;
  std::vector<std::pair<std::weak_ptr<std::byte>, py::object>> lent;
  std::shared_ptr<Gpu> gpu;
  std::atomic<std::thread::id> lender;
  std::atomic<bool> closes_later = false;
};

struct BoundGpuStream {
  BoundGpuStream(std::shared_ptr<BoundGpu> own, const Route& route) : owner(std::move(own)) {
    const WithoutGil unlocked;
    stream = std::make_unique<GpuStream>(owner->gpu, route);
  }
  BoundGpuStream(const BoundGpuStream&) = delete;
  BoundGpuStream& operator=(const BoundGpuStream&) = delete;
  ~BoundGpuStream() {
    const WithoutGil unlocked;
    if (depth != fork_depth()) leak(std::move(batch));
    batch.reset();
    stream.reset();
  }

  // The number of samples, and each field's shape, or its value if that is an int.
  py::object next() {
    {
      WithoutGil unlocked;
      batch = stream->next(unlocked.poll());
    }
    if (!batch) return py::none();
    const auto as_tuple = [](const Buffer&, const Shape& shape) { return py::tuple(py::cast(shape)); };
    py::list shapes;
    for (std::size_t field = 0; field < owner->types.size(); ++field) {
      shapes.append(batch->layout ? value_of(*batch->layout, field, nullptr, as_tuple)
                                  : as_tuple(nullptr, batch->shape(owner->types[field], field)));
    }
    return py::make_tuple(batch->size, shapes);
  }

  void make(const std::vector<std::uint64_t>& addresses, std::uintptr_t cuda_stream) {
    {
      const WithoutGil unlocked;
      std::optional<Batch> own = std::exchange(batch, std::nullopt);
      if (own) stream->make(*own, addresses, std::bit_cast<CudaStream>(cuda_stream));
    }
    if (owner->closes_later) owner->close();
  }

  std::shared_ptr<BoundGpu> owner;
  std::unique_ptr<GpuStream> stream;
  std::optional<Batch> batch;
  int depth = fork_depth();
};

}  // namespace

void bind_gpu(py::module_& module) {
  py::class_<BoundGpu, std::shared_ptr<BoundGpu>>(module, "Gpu")
      .def(py::init<const Loader&, py::function>(), "loader"_a, "allocate"_a)
      .def("close", &BoundGpu::close);
  py::class_<BoundGpuStream>(module, "GpuStream")
      .def(py::init([](std::shared_ptr<BoundGpu> gpu, const std::shared_ptr<EpochPlan>& plan,
                       std::int64_t first_step, bool endless) {
             return std::make_unique<BoundGpuStream>(std::move(gpu), Route{plan, first_step, {}, 1, endless});
           }),
           "gpu"_a, "plan"_a, py::kw_only(), "first_step"_a, "endless"_a)
      .def("next", &BoundGpuStream::next)
      .def("make", &BoundGpuStream::make, "addresses"_a, "stream"_a)
      .def(
          "feed",
          [](const BoundGpuStream& self, std::vector<std::int64_t> indices, std::int64_t epoch,
             std::int64_t step, std::int64_t position) {
            const WithoutGil unlocked;
            self.stream->feed(std::move(indices), epoch, step, position);
          },
          "indices"_a, "epoch"_a, "step"_a, "position"_a)
      .def("failed", [](const BoundGpuStream& self) { return self.stream->failed(); })
      .def("close", [](const BoundGpuStream& self) {
        const WithoutGil unlocked;
        self.stream->close();
      });
}

}  // namespace fastshard::bindings
