// From the dataclasses of fastshard._files.formats.description to the core's twins of them.
#include "descriptions.hpp"

#include "fastshard/chunks/sparse_rows.hpp"
#include "fastshard/chunks/whole_array.hpp"
#include "fastshard/files/path_table.hpp"
#include "fastshard/store/chunk_costs.hpp"
#include "pictures.hpp"

namespace fastshard::bindings {
namespace {

using chunks::Chunking;
using chunks::Description;

std::string to_path(py::handle text) {
  const auto bytes = py::reinterpret_steal<py::object>(PyUnicode_EncodeFSDefault(text.ptr()));
  if (!bytes) throw py::error_already_set();
  return bytes.cast<std::string>();
}

template <class T>
T get(py::handle object, const char* name) {
  return object.attr(name).cast<T>();
}

chunks::Item to_item(py::handle bytes) {
  chunks::Item item{};
  const auto text = bytes.cast<std::string>();
  std::memcpy(item.data(), text.data(), std::min(text.size(), item.size()));
  return item;
}

template <class T>
void read_column(const py::dict& table, const char* name, std::vector<T>& column) {
  if (!table.contains(name)) return;
  const auto values = table[name].cast<py::array_t<T, py::array::c_style | py::array::forcecast>>();
  column.resize(values.size());
  if (!column.empty()) std::memcpy(column.data(), values.data(), values.nbytes());
}

Chunking to_chunking(py::handle given) {
  Chunking chunking{.piece = get<Shape>(given, "piece"), .chunk = get<Shape>(given, "chunk")};
  const auto index = get<std::string>(given, "index");
  if (index == "at_end") chunking.index = Chunking::Index::at_end;
  if (index == "at_start") chunking.index = Chunking::Index::at_start;
  if (index == "blosc_blocks") chunking.index = Chunking::Index::blosc_blocks;
  chunking.index_checksum = get<bool>(given, "index_checksum");
  chunking.bytes = get<std::int64_t>(given, "size");
  chunking.exact = get<bool>(given, "exact");
  chunking.fill = to_item(given.attr("fill"));
  for (const py::handle filter : given.attr("filters")) {
    const auto name = get<std::string>(filter, "codec");
    chunking.filters.push_back({codec::codec_named(name).value_or(codec::Codec::foreign),
                                get<std::int64_t>(filter, "item_size"), get<std::int64_t>(filter, "length"),
                                get<std::int64_t>(filter, "distance"), name,
                                get<std::string>(filter, "settings")});
  }
  const auto table = get<py::dict>(given, "table");
  read_column(table, "numbers", chunking.table.numbers);
  read_column(table, "offsets", chunking.table.offsets);
  read_column(table, "sizes", chunking.table.sizes);
  read_column(table, "skipped", chunking.table.skipped);
  read_column(table, "parts", chunking.table.parts);
  return chunking;
}

chunks::Packing to_packing(py::handle given) {
  chunks::Packing packing{dtype_from(get<std::string>(given, "dtype")), get<double>(given, "scale"),
                          get<double>(given, "offset"), get<bool>(given, "single")};
  for (const py::handle value : given.attr("missing")) packing.missing.push_back(to_item(value));
  packing.round = get<bool>(given, "round");
  packing.mark = get<std::optional<std::int64_t>>(given, "mark");
  packing.band_axis = get<int>(given, "band_axis");
  for (const auto& [scale, offset] : get<std::vector<std::pair<double, double>>>(given, "bands"))
    packing.bands.push_back({scale, offset});
  return packing;
}

FileReading to_file_reading(py::handle given) {
  FileReading reading{{get<std::vector<int>>(given, "order"), get<std::uint64_t>(given, "reversed")}};
  if (const py::object part = given.attr("packing"); !part.is_none()) reading.packing = to_packing(part);
  reading.spacing = get<std::vector<double>>(given, "spacing");
  return reading;
}

// The last holder may be a loader's thread, which must not wait for the GIL: Python may be exiting.
std::shared_ptr<const std::byte> hold(py::array array) {
  const auto* data = static_cast<const std::byte*>(array.data());
  return {data, [object = array.release().ptr()](const std::byte*) {
            const auto drop = [](void* held) { return Py_DecRef(static_cast<PyObject*>(held)), 0; };
            if (Py_IsInitialized() == 0) return;
            PyGILState_Check() != 0 ? drop(object) : Py_AddPendingCall(drop, object);
          }};
}

// A memory.Held may stand for a tensor on a GPU.
void take_memory(const py::object& array, Description& described) {
  described.memory = hold(array);
  if (const py::object place = py::getattr(array, "on_gpu", py::none()); !place.is_none()) {
    described.gpu = get<int>(place, "gpu");
    described.memory = {described.memory,
                        std::bit_cast<const std::byte*>(get<std::uintptr_t>(place, "address"))};
  }
}

std::shared_ptr<Description> to_dense_description(py::handle given, const std::string& name) {
  auto described = std::make_shared<Description>();
  described->path = to_path(given.attr("path"));
  described->version = get<decltype(described->version)>(given, "version");
  described->one_sample = get<bool>(given, "one_sample");
  ArrayInfo& info = described->info;
  const DType type = dtype_from(get<std::string>(given, "dtype"));
  info.name = name;
  info.dtype = type;
  info.item_size = size_of(type);
  info.big_endian = get<bool>(given, "big_endian");
  info.shape = get<Shape>(given, "shape");
  info.strides = get<Shape>(given, "strides");
  info.offset = get<std::int64_t>(given, "offset");
  for (const py::handle part : given.attr("parts")) described->parts.push_back(to_path(part));
  if (const py::object part = given.attr("chunking"); !part.is_none())
    described->chunking = to_chunking(part);
  if (const py::object part = given.attr("memory"); !part.is_none()) take_memory(part, *described);
  if (const py::object part = given.attr("runs"); !part.is_none()) {
    auto runs = std::make_shared<chunks::Runs>();
    read_column(part, "starts", runs->starts);
    read_column(part, "offsets", runs->offsets);
    described->runs = std::move(runs);
  }
  return described;
}

chunks::Pick to_pick(py::handle given) {
  chunks::Pick pick{get<std::int64_t>(given, "start"), get<std::int64_t>(given, "size"),
                    get<std::int64_t>(given, "step")};
  if (const py::object part = given.attr("listed"); !part.is_none()) {
    const auto listed = part.cast<py::array_t<std::int64_t, py::array::c_style | py::array::forcecast>>();
    pick.listed = std::make_shared<const Shape>(listed.data(), listed.data() + listed.size());
  }
  pick.dropped = get<bool>(given, "dropped");
  return pick;
}

// Of a View, in fastshard._files.meaning.views.
std::shared_ptr<Description> to_selected(py::handle view, const std::string& name) {
  std::shared_ptr<Description> described = to_dense_description(view.attr("whole"), name);
  for (const py::handle pick : view.attr("picks")) described->picks.push_back(to_pick(pick));
  described->selection = get<std::uint64_t>(view, "selection");
  described->left_out = get<bool>(view, "left_out");
  return described;
}

std::shared_ptr<Description> to_description(py::handle given, const std::string& name) {
  if (py::hasattr(given, "whole")) return to_selected(given, name);
  std::shared_ptr<Description> described = to_dense_description(given, name);
  if (const py::object part = given.attr("sparse"); !part.is_none()) {
    const auto starts = get<py::array_t<std::int64_t, py::array::c_style>>(part, "starts");
    described->sparse = std::make_shared<const chunks::Sparse>(chunks::Sparse{
        std::make_shared<const std::vector<std::int64_t>>(starts.data(), starts.data() + starts.size()),
        std::move(*to_dense_description(part.attr("values"), name + "/data")),
        std::move(*to_dense_description(part.attr("columns"), name + "/indices"))});
  }
  return described;
}

// `within` has nothing, or for each file its own path, the file that holds it, and the array's place in that.
void name_members(DescribedArray& array, const py::sequence& within) {
  if (within.empty()) return;
  std::string paths;
  for (std::size_t at = 0; at < array.files.size(); ++at) {
    const py::tuple own = within[at];
    (paths += to_path(own[0])) += '\0';
    array.files[at]->path = to_path(own[1]);
    array.files[at]->info.name = to_path(own[2]);
  }
  const auto members = std::make_shared<PathTable>();
  members->append("", paths);
  array.members = members;
}

// `read(part, offset, size)` gives stored bytes, with -1 for the array's own file.
chunks::ReadPart to_read_part(const chunks::ChunkedArray& array, const py::function& read) {
  return [&](std::int64_t part, std::span<const chunks::Range> ranges) {
    for (const chunks::Range& range : ranges) {
      const auto bytes = read(part, range.offset, range.target.size()).cast<std::string>();
      if (bytes.size() != range.target.size())
        throw FormatError(array.place() + " is truncated. Copy it again.");
      std::ranges::copy(std::as_bytes(std::span(bytes)), range.target.begin());
    }
  };
}

py::bytes to_bytes(const std::vector<std::byte>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size()};
}

py::bytes read_described(py::handle given, std::vector<std::int64_t> sizes, const py::function& read) {
  const chunks::ChunkedArray array(std::move(*to_description(given, "")), std::move(sizes));
  return to_bytes(chunks::read_whole(array, to_read_part(array, read)));
}

py::list read_chunks(py::handle given, std::vector<std::int64_t> sizes, const py::function& read) {
  const chunks::ChunkedArray array(std::move(*to_description(given, "")), std::move(sizes));
  py::list found;
  for (const auto& chunk : chunks::read_chunks(array, to_read_part(array, read)))
    found.append(to_bytes(chunk));
  return found;
}

py::bytes decode_blosc(const py::bytes& stored, std::int64_t most) {
  const std::string_view in = stored;
  std::string out(most, '\0');
  const codec::Filter filter{codec::Codec::blosc};
  codec::check_filters({&filter, 1});
  out.resize(
      codec::decode({&filter, 1}, 0, std::as_bytes(std::span(in)), std::as_writable_bytes(std::span(out))));
  return out;
}

}  // namespace

std::vector<DescribedArray> to_described(py::handle arrays) {
  std::vector<DescribedArray> all;
  for (const py::handle given : arrays) {
    DescribedArray& array = all.emplace_back();
    array.name = to_path(given.attr("name"));
    array.problem = to_path(given.attr("problem"));
    for (const py::handle file : given.attr("files")) array.files.push_back(to_description(file, array.name));
    name_members(array, given.attr("within"));
    if (const py::object list = given.attr("pictures"); !list.is_none()) {
      array.pictures = to_pictures(list);
      for (const py::handle file : list.attr("column"))
        array.files.push_back(to_description(file, array.name));
    }
  }
  return all;
}

std::map<std::string, std::vector<Reading>> to_readings(const py::dict& by_array) {
  std::map<std::string, std::vector<Reading>> all;
  for (const auto [name, readings] : by_array) {
    for (const auto [key, files] : readings.cast<py::dict>()) {
      Reading& reading = all[to_path(name)].emplace_back(Reading{to_path(key), {}});
      py::handle last;  // Most files are read alike, and share one object.
      for (const py::handle file : files)
        reading.files.push_back(file.is(std::exchange(last, file)) ? reading.files.back()
                                                                   : to_file_reading(file));
    }
  }
  return all;
}

py::object chunk_shape(const Array& array) {
  if (array.segments.empty() || !array.segments[0].chunks || !array.segments[0].chunks->has_own_chunks())
    return py::none();
  const Segment& first = array.segments[0];
  Shape shape(first.shape.size(), 1);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (const int stored = stored_axis(first, axis); stored >= 0)
      shape[axis] = first.chunks->chunking().chunk[stored];
  }
  return py::tuple(py::cast(shape));
}

void bind_descriptions(py::module_& module) {
  module.def("read_described", read_described, py::arg("described"), py::arg("sizes"), py::arg("read"));
  module.def("read_chunks", read_chunks, py::arg("described"), py::arg("sizes"), py::arg("read"));
  module.def("decode_blosc", decode_blosc, py::arg("stored"), py::arg("most"));
}

}  // namespace fastshard::bindings
