#pragma once

#include "common.hpp"

namespace fastshard::bindings {

void bind_decoders(py::module_& module);

}  // namespace fastshard::bindings
