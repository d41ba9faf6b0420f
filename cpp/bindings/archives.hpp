#pragma once

#include "common.hpp"
#include "fastshard/files/scan.hpp"

namespace fastshard::bindings {

using Raw = std::optional<
    std::tuple<std::string, bool, std::optional<Shape>, std::optional<std::int64_t>, bool, bool>>;

std::optional<RawFormat> to_raw(const Raw& raw);
// `compressed` says that all of the file is.
py::list describe_arrays(const ScannedFile& scanned, bool compressed = false);
void bind_archives(py::module_& module);

}  // namespace fastshard::bindings
