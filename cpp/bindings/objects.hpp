#pragma once

#include "common.hpp"
#include "fastshard/files/remote.hpp"

namespace fastshard::bindings {

void bind_objects(py::module_& module);

}  // namespace fastshard::bindings
