#pragma once

#include "fastshard/store/store.hpp"

namespace fastshard {

// Goes around a store that serves boxes in place, for an array whose rows lie in runs. The few boxes that
// reach into a second run are copied. It returns `inner` itself if there are no runs.
std::unique_ptr<const Store> joining_runs(const Array& array, std::unique_ptr<const Store> inner);

}  // namespace fastshard
