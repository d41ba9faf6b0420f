#pragma once

#include "common.hpp"

namespace fastshard::bindings {

// From a PictureList of fastshard._files.formats.pictures.
std::shared_ptr<const PictureList> to_pictures(py::handle given);
void bind_pictures(py::module_& module);

}  // namespace fastshard::bindings
