#include <unistd.h>

#include "common.hpp"
#include "decoders.hpp"
#include "fastshard/base/out_of_memory.hpp"
#include "fastshard/kernels/dispatch.hpp"
#include "objects.hpp"

namespace fastshard::bindings {

void WithoutGil::restore() {
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    // Python is ending this thread by unwinding it, which C++ frames cannot survive without the GIL.
    while (true) pause();
  }
}

Poll WithoutGil::poll() {
  return [this] {
    with_gil([] {
      if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    });
  };
}

py::str decode(const std::string& text) {
  return py::reinterpret_steal<py::str>(
      PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

DType dtype_from(const std::string& name) {
  const std::optional<DType> type = dtype_named(name);
  if (!type)
    refuse("The dtype ", name, " is not supported. Use bool, an integer, a float or a complex type.");
  return *type;
}

py::array to_array(const Buffer& buffer, DType type, Shape shape) {
  constexpr int numpy_numbers[] = {0, 1, 3, 5, 7, 2, 4, 6, 8, 23, 3, 11, 12, 14, 15};  // In DType's order.
  const py::capsule owner(new Buffer(buffer), [](void* held) { delete static_cast<Buffer*>(held); });
  return {py::dtype(numpy_numbers[static_cast<int>(type)]), std::move(shape), buffer.get(), owner};
}

py::list describe(const std::vector<TensorType>& types) {
  py::list described;
  for (const TensorType& type : types) {
    py::tuple shape(type.shape.size());
    for (std::size_t axis = 0; axis < type.shape.size(); ++axis)
      shape[axis] = type.varies(axis) ? py::object(py::none()) : py::int_(type.shape[axis]);
    described.append(py::make_tuple(name_of(type.dtype), shape));
  }
  return described;
}

namespace {

void translate(std::exception_ptr raised) {
  try {
    std::rethrow_exception(std::move(raised));
  } catch (const FormatError& error) {
    PyErr_SetObject(py::module_::import("fastshard").attr("FormatError").ptr(), decode(error.what()).ptr());
  } catch (const IoError& error) {
    PyErr_SetObject(PyExc_OSError, py::make_tuple(error.code(), decode(error.what())).ptr());
  } catch (const OutOfMemory& error) {
    PyErr_SetObject(PyExc_MemoryError, decode(error.what()).ptr());
  } catch (const std::bad_alloc&) {
    PyErr_SetString(
        PyExc_MemoryError,
        "Out of memory for fastshard's tables, which grow with the files, chunks, scenes, weights and "
        "batch_size. Lower those or the loader's memory, or give the job more memory (also see `ulimit "
        "-v`).");
  } catch (const std::invalid_argument& error) {
    PyErr_SetObject(PyExc_ValueError, decode(error.what()).ptr());
  }
}

}  // namespace
}  // namespace fastshard::bindings

PYBIND11_MODULE(_native, module, pybind11::mod_gil_not_used()) {
  namespace bindings = fastshard::bindings;
  pybind11::register_local_exception_translator(bindings::translate);
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const fastshard::Kernels* kernels : fastshard::supported_kernels())
      names.emplace_back(kernels->name);
    return names;
  });
  bindings::bind_options(module);
  bindings::bind_objects(module);
  bindings::bind_decoders(module);
  bindings::bind_patches(module);
  bindings::bind_dataset(module);
  bindings::bind_sequences(module);
  bindings::bind_loader(module);
  bindings::bind_gpu(module);
  bindings::bind_prepare(module);
  bindings::bind_sound(module);
  bindings::bind_workers(module);
}
