// Python's Field and Augment, read attribute by attribute. Only a new type of option needs code here.
#include "common.hpp"
#include "fastshard/sample/augment.hpp"

namespace fastshard::bindings {
namespace {

template <class T>
void read(py::handle from, T& value) {
  value = from.cast<T>();
}

void read(py::handle from, DType& type) { type = dtype_from(from.cast<std::string>()); }

void read(py::handle from, Size& size) {
  const auto extents = from.cast<Shape>();
  const auto from_end = [&](std::int64_t place) {
    return place <= std::ssize(extents) ? extents.end()[-place] : 0;
  };
  size = {from_end(2), from_end(1), from_end(3)};
}

void read(py::handle from, Selection& selection) {
  if (py::isinstance<py::slice>(from)) {
    const auto part = [&](const char* name) { return from.attr(name).cast<std::optional<std::int64_t>>(); };
    selection.slice = {part("start"), part("stop"), part("step").value_or(1)};
  } else if (py::isinstance<py::int_>(from)) {
    selection = {{from.cast<std::int64_t>()}, true};
  } else if (py::len(from) == 0 || !py::isinstance<py::bool_>(*from.begin())) {
    selection.indices = from.cast<Shape>();
  } else {
    const auto mask = from.cast<Shape>();
    selection.mask_length = std::ssize(mask);
    for (std::int64_t index = 0; index < std::ssize(mask); ++index) {
      if (mask[index] != 0) selection.indices.push_back(index);
    }
  }
}

void read(py::handle from, Padding& padding) {
  if (py::isinstance<py::str>(from)) {
    padding.mode = from.cast<std::string>() == "edge" ? Padding::Mode::edge : Padding::Mode::reflect;
  } else {
    padding.value = from.cast<double>();
  }
}

void read(py::handle from, VectorChannels& vector) {
  vector = {from.attr("y").cast<std::int64_t>(), from.attr("x").cast<std::int64_t>(),
            from.attr("y_up").cast<bool>()};
}

void read(py::handle from, Selections& selections) {
  for (const auto& [letter, selection] : from.cast<std::vector<std::pair<char, py::object>>>())
    read(selection, selections[letter]);
}

void read(py::handle from, Remap& remap) {
  for (const auto& pair : from.cast<std::vector<std::pair<std::int64_t, std::int64_t>>>()) remap.insert(pair);
}

void read(py::handle from, PerChannel& figures) {
  figures = py::isinstance<py::tuple>(from) ? PerChannel(from.cast<std::vector<double>>())
                                            : PerChannel(from.cast<double>());
}

void read(py::handle from, Clip& clip) {
  using End = std::optional<std::vector<double>>;
  const auto [low, high] = from.cast<std::pair<End, End>>();
  clip = {low.value_or(clip.low), high.value_or(clip.high)};
}

void read(py::handle from, Resample& resample) {
  const auto name = from.cast<std::string>();
  resample = name == "linear" ? Resample::linear : (name == "vote" ? Resample::vote : Resample::nearest);
}

void read(py::handle from, Log& log) {
  const auto name = from.cast<std::string>();
  log = name == "natural" ? Log::natural : (name == "db" ? Log::db : Log::symmetric);
}

void read(py::handle from, Range& range) {
  range = {from.attr("low").cast<double>(), from.attr("high").cast<double>(),
           from.attr("chance").cast<double>()};
}

void read(py::handle from, Jitter& jitter) {
  for (const auto& [name, range] : {std::pair{"noise", &jitter.noise},
                                    {"blur", &jitter.blur},
                                    {"brightness", &jitter.brightness},
                                    {"contrast", &jitter.contrast},
                                    {"coarsen", &jitter.coarsen},
                                    {"gamma", &jitter.gamma}}) {
    if (const py::object given = from.attr(name); !given.is_none()) read(given, range->emplace());
  }
}

template <class T>
void read(py::handle from, std::vector<T>& values) {
  for (const py::handle item : from) read(item, values.emplace_back());
}

template <class T>
void read(py::handle from, std::optional<T>& value) {
  read(from, value.emplace());
}

// None leaves the default.
#define FASTSHARD_READ_OPTION(Type, name, value) \
  if (const py::object given = from.attr(#name); !given.is_none()) read(given, options.name);
#define FASTSHARD_NAME_OPTION(Type, name, value) #name,

Field to_field(const py::object& from) {
  Field options;
  FASTSHARD_FIELD_OPTIONS(FASTSHARD_READ_OPTION)
  return options;
}

Augment to_augment(const py::object& from) {
  Augment options;
  FASTSHARD_AUGMENT_OPTIONS(FASTSHARD_READ_OPTION)
  return options;
}

Field info_field(const std::string& what) {
  const std::map<std::string, Info> kinds{{"index", Info::index},
                                          {"place", Info::place},
                                          {"matrix", Info::matrix},
                                          {"source", Info::source},
                                          {"seed", Info::seed}};
  return {.info = kinds.at(what)};
}

}  // namespace

void bind_options(py::module_& module) {
  using Names = std::vector<std::string>;
  py::class_<Field>(module, "Field")
      .def(py::init(&to_field), py::arg("field"))
      .def_static("info", info_field, py::arg("what"))
      .def_static("options", [] { return Names{FASTSHARD_FIELD_OPTIONS(FASTSHARD_NAME_OPTION)}; });
  py::class_<Augment>(module, "Augment")
      .def(py::init(&to_augment), py::arg("augment"))
      .def_static("options", [] { return Names{FASTSHARD_AUGMENT_OPTIONS(FASTSHARD_NAME_OPTION)}; });
}

}  // namespace fastshard::bindings
