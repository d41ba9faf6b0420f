#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <span>

#include "fastshard/assembly/assembler.hpp"
#include "fastshard/base/process.hpp"
#include "fastshard/dataset/field.hpp"
#include "fastshard/pipeline/buffer_pool.hpp"

namespace fastshard::bindings {

namespace py = pybind11;
using Indices = py::array_t<std::int64_t, py::array::c_style | py::array::forcecast>;

// Releases the GIL for a scope. Unlike gil_scoped_release, it does not abort the process when a daemon
// thread comes back after the interpreter has begun to exit.
class WithoutGil {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() { restore(); }

  // Runs Python's signal handlers, and throws what they raise.
  Poll poll();

  // Takes the GIL back for one call, from the thread that released it.
  template <class Action>
  void with_gil(const Action& action) {
    restore();
    std::exception_ptr raised;
    try {
      action();
    } catch (const std::exception&) {
      raised = std::current_exception();
    }
    thread_ = PyEval_SaveThread();
    if (raised) std::rethrow_exception(raised);
  }

 private:
  void restore();

  PyThreadState* thread_;
};

// Paths cross as bytes, and come back in messages as the file system's text.
py::str decode(const std::string& text);
DType dtype_from(const std::string& name);
// bfloat16, which NumPy lacks, comes as int16.
py::array to_array(const Buffer& buffer, DType type, Shape shape);
// With None where samples differ.
py::list describe(const std::vector<TensorType>& types);
// A DLPack capsule that takes over the buffer, or null for a type that torch 2.1 may not accept in one.
py::object to_capsule(Buffer& buffer, DType type, const Shape& shape);
// An output as `make` gives its tensors: one, or a list where samples come apart. Info::longest gives ints.
py::object value_of(const BatchLayout& layout, std::size_t output, const Buffer& buffer,
                    const std::function<py::object(Buffer, const Shape&)>& make);
// `structure` with each position in it replaced by its value. Plain tuples stay so, or become `lists`.
py::object nest(py::handle structure, const std::function<py::object(std::size_t)>& value_at, bool lists);

// `lap` is the epoch of the collection's mixes, and `first_number` that of its first sample in a larger
// dataset.
py::list read_samples(const Assembler& assembler, std::vector<std::int64_t> indices, std::uint64_t seed = 0,
                      std::int64_t epoch = 0, std::int64_t lap = 0, std::int64_t first_number = 0,
                      const std::vector<std::int64_t>& visits = {});

inline std::span<const std::int64_t> to_span(const Indices& indices) {
  return {indices.data(), static_cast<std::size_t>(indices.size())};
}

void bind_options(py::module_& module);
void bind_dataset(py::module_& module);
void bind_gpu(py::module_& module);
void bind_loader(py::module_& module);
void bind_mixes(py::module_& module);
void bind_patches(py::module_& module);
void bind_prepare(py::module_& module);
void bind_sequences(py::module_& module);
void bind_sound(py::module_& module);
void bind_workers(py::module_& module);

}  // namespace fastshard::bindings
