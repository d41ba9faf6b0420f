#include "common.hpp"

namespace fastshard::bindings {

py::object to_capsule(Buffer& buffer, DType type, const Shape& shape) {
  struct Lent {  // DLPack's DLManagedTensor, whose layout is frozen, and then what it points to.
    void* data;
    std::int32_t device_type = 1, device_id = 0, rank = 0;  // The CPU.
    std::uint8_t code = 0, bits = 0;
    std::uint16_t lanes = 1;
    std::int64_t *shape = nullptr, *strides = nullptr;
    std::uint64_t byte_offset = 0;
    void* context = nullptr;
    void (*deleter)(Lent*) = [](Lent* self) { delete self; };
    Buffer buffer;
    Shape extents;
  };
  constexpr int codes[] = {-1, 0, 0, 0, 0, 1, -1, -1, -1, 2, 4, 2, 2, 5, 5};  // In DType's order.
  if (codes[static_cast<int>(type)] < 0) return {};
  auto* lent = new Lent{.data = buffer.get(), .buffer = std::move(buffer), .extents = shape};
  lent->rank = std::ssize(lent->extents);
  lent->shape = lent->extents.data();
  lent->code = codes[static_cast<int>(type)];
  lent->bits = 8 * size_of(type);
  static const char* const name = "dltensor";  // Whoever takes it over renames it.
  return py::capsule(lent, name, [](PyObject* self) {
    if (PyCapsule_GetName(self) == name) delete static_cast<Lent*>(PyCapsule_GetPointer(self, name));
  });
}

py::object value_of(const BatchLayout& layout, std::size_t output, const Buffer& buffer,
                    const std::function<py::object(Buffer, const Shape&)>& make) {
  py::list values;
  for (const std::int64_t longest : layout.longest(output)) values.append(longest);
  for (std::size_t at = values.size(); at < layout.tensors(output).size(); ++at) {
    const auto& [offset, shape] = layout.tensors(output)[at];
    values.append(make(Buffer(buffer, buffer ? buffer.get() + offset : nullptr), shape));
  }
  return layout.is_apart() ? py::object(values) : values[0];
}

py::object nest(py::handle structure, const std::function<py::object(std::size_t)>& value_at, bool lists) {
  if (PyLong_Check(structure.ptr())) return value_at(PyLong_AsSize_t(structure.ptr()));
  if (PyDict_Check(structure.ptr())) {
    py::dict nested;
    for (const auto& [key, item] : structure.cast<py::dict>()) nested[key] = nest(item, value_at, lists);
    return nested;
  }
  const auto parts = structure.cast<py::tuple>();
  py::list items(parts.size());
  for (std::size_t i = 0; i < parts.size(); ++i)
    PyList_SET_ITEM(items.ptr(), i, nest(PyTuple_GET_ITEM(parts.ptr(), i), value_at, lists).release().ptr());
  if (!PyTuple_CheckExact(parts.ptr())) return py::type::handle_of(parts)(*items);
  return lists ? py::object(items) : py::tuple(items);
}

}  // namespace fastshard::bindings
