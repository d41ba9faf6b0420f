#include "fastshard/patches/patches.hpp"

#include <unistd.h>

#include "common.hpp"
#include "fastshard/dataset/dataset.hpp"

namespace fastshard::bindings {
namespace {

using py::literals::operator""_a;
using Sides = std::pair<std::vector<std::int64_t>, std::string>;
using Rule = std::tuple<std::string, std::vector<double>, double, std::optional<std::int64_t>>;

// Calls a Python function from the thread that makes a Dataset. It holds no reference, which could be dropped
// without the GIL, so the function must outlive that.
template <class Argument>
std::function<void(const Argument&)> borrow(py::handle function) {
  return [function](const Argument& argument) {
    std::optional<py::gil_scoped_acquire> locked;
    try {
      locked.emplace();
    } catch (...) {
      while (true) pause();  // Python is ending this thread; see WithoutGil.
    }
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    if constexpr (std::is_same_v<Argument, std::string>) {
      function(decode(argument));
    } else {
      function(argument);
    }
  };
}

template <class Kind>
Kind to_rule(const Rule& rule) {
  const auto& [array, values, share, channel] = rule;
  return {array, values, share, channel};
}

std::vector<Avoid> to_avoid(const std::vector<Rule>& rules) {
  std::vector<Avoid> avoid(rules.size());
  std::ranges::transform(rules, avoid.begin(), to_rule<Avoid>);
  return avoid;
}

Cutting cut_tiles(const ScanOptions& scan, const Sides& size, const std::optional<Sides>& stride,
                  const std::string& edge, const std::vector<Rule>& avoid,
                  const std::optional<Indices>& places) {
  Tiles tiles{.size = {size.first, size.second}, .avoid = to_avoid(avoid)};
  if (stride) tiles.stride = {stride->first, stride->second};
  if (edge != "flush") tiles.edge = edge == "pad" ? Edge::pad : Edge::drop;
  if (places) {
    const auto table = places->unchecked<2>();
    if (table.shape(1) < 2 || table.shape(1) > 1 + max_cut_axes)
      refuse("places has ", table.shape(1), " columns.");
    tiles.places.resize(table.shape(0));
    for (py::ssize_t row = 0; row < table.shape(0); ++row) {
      tiles.places[row].scene = table(row, 0);
      std::copy_n(table.data(row, 1), table.shape(1) - 1, tiles.places[row].origin.begin());
    }
  }
  return cut(std::move(tiles), scan);
}

Cutting cut_patches(const ScanOptions& scan, const Sides& size, std::int64_t count, bool by_area,
                    const std::optional<Rule>& focus, const std::vector<Rule>& avoid, bool fixed) {
  Patches patches{{size.first, size.second}, count, by_area ? ShareBy::area : ShareBy::scene, {},
                  to_avoid(avoid),           fixed};
  if (focus) patches.focus = to_rule<Focus>(*focus);
  return cut(std::move(patches), scan);
}

Indices scene_shapes(const Dataset& dataset) {
  const Scenes& scenes = dataset.scenes();
  Indices shapes(Shape{scenes.count(), scenes.axes()});
  std::int64_t* out = shapes.mutable_data();
  for (std::int64_t scene = 0; scene < scenes.count(); ++scene) {
    for (int axis = 0; axis < scenes.axes(); ++axis) *out++ = scenes.extent(scene, axis);
  }
  return shapes;
}

Indices tile_places(const Dataset& dataset) {
  if (dataset.cutter() == nullptr) refuse("The dataset has no tiles.");
  const int axes = dataset.scenes().axes();
  Indices places(Shape{dataset.size(), 1 + axes});
  std::int64_t* out = places.mutable_data();
  for (std::int64_t sample = 0; sample < dataset.size(); ++sample) {
    const Patch patch = dataset.cutter()->patch(sample, 0, 0);
    *out++ = patch.scene;
    out = std::copy_n(patch.origin.begin(), axes, out);
  }
  return places;
}

}  // namespace

void bind_patches(py::module_& module) {
  const py::class_<Cutting> cutting(module, "Cutting");
  py::class_<ScanOptions>(module, "Scan")
      .def(py::init([](int threads, std::string folder, py::handle progress, py::handle warn) {
             return ScanOptions{
                 threads, {std::move(folder)}, borrow<double>(progress), borrow<std::string>(warn)};
           }),
           "threads"_a, "folder"_a, "progress"_a, "warn"_a, py::keep_alive<1, 4>(), py::keep_alive<1, 5>())
      .def("tiles", cut_tiles, "size"_a, "stride"_a, "edge"_a, "avoid"_a, "places"_a, py::keep_alive<0, 1>())
      .def("patches", cut_patches, "size"_a, "count"_a, "by_area"_a, "focus"_a, "avoid"_a, "fixed"_a,
           py::keep_alive<0, 1>());
  module.def("scene_shapes", scene_shapes, "dataset"_a);
  module.def("tile_places", tile_places, "dataset"_a);
  module.def(
      "patch_size",
      [](const Dataset& dataset) {
        const PatchSize& size = dataset.scenes().layouts().patch();
        return Sides{size.extents, size.letters};
      },
      "dataset"_a);
}

}  // namespace fastshard::bindings
