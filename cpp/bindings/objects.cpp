#include "objects.hpp"

namespace fastshard::bindings {
namespace {

using ObjectRow =
    std::tuple<std::string, std::int64_t, std::int64_t, std::uint64_t, std::string, std::string>;

// Only the main thread calls this, and Python never ends that one from under it.
void run_signal_handlers() {
  const py::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

std::shared_ptr<ObjectList> to_objects(const std::shared_ptr<ObjectChannel>& channel,
                                       const py::iterable& rows) {
  auto objects = std::make_shared<ObjectList>();
  objects->channel = channel;
  for (const py::handle row : rows) {
    auto [path, size, version, variant, address, start] = row.cast<ObjectRow>();
    objects->entries[std::move(path)] = {size, version, variant, std::move(address), std::move(start)};
  }
  return objects;
}

}  // namespace

void bind_objects(py::module_& module) {
  set_interrupt_check(run_signal_handlers);
  py::class_<ObjectChannel, std::shared_ptr<ObjectChannel>>(module, "ObjectChannel")
      .def(py::init<int>(), py::arg("socket"));
  py::class_<ObjectList, std::shared_ptr<ObjectList>>(module, "ObjectList")
      .def(py::init(&to_objects), py::arg("channel"), py::arg("rows"));
}

}  // namespace fastshard::bindings
