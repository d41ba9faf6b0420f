#pragma once

#include "common.hpp"
#include "fastshard/files/shard_set.hpp"

namespace fastshard::bindings {

// Takes a list of fastshard._files.formats.opening.DescribedArray.
std::vector<DescribedArray> to_described(py::handle arrays);
std::map<std::string, std::vector<Reading>> to_readings(const py::dict& by_array);
// In the first file, with the rows' axis first; None if it has no chunks.
py::object chunk_shape(const Array& array);
void bind_descriptions(py::module_& module);

}  // namespace fastshard::bindings
