#include "common.hpp"
#include "fastshard/kernels/dispatch.hpp"
#include "fastshard/prepare/boundaries.hpp"

namespace fastshard::bindings {
namespace {

using py::literals::operator""_a;

// Python knows no const.
template <class T>
std::shared_ptr<T> for_python(const std::shared_ptr<const T>& shared) {
  return std::const_pointer_cast<T>(shared);
}

template <std::shared_ptr<const Boundaries> (*from)(std::span<const std::int64_t>)>
std::shared_ptr<Boundaries> from_table(const Indices& table) {
  const WithoutGil unlocked;
  return for_python(from(to_span(table)));
}

std::shared_ptr<Boundaries> scan(const ScanOptions& options, const std::shared_ptr<ShardSet>& shards,
                                 const std::string& kind, const std::string& array, std::int64_t token) {
  using enum Marker::Kind;
  const WithoutGil unlocked;
  return for_python(find_boundaries(
      shards, {kind == "ids" ? ids : (kind == "after" ? after : before), array, token}, options));
}

py::list read_by_file(const std::shared_ptr<ShardSet>& shards, const std::string& name) {
  const Array& array = find_array(*shards, name, "Sequences");
  if (!array.problem.empty()) throw FormatError(array.problem);
  py::list files;
  if (array.segments.empty()) return files;
  std::vector<std::int64_t> ends;
  for (std::int64_t file = 1; file <= array.rows.size(); ++file) ends.push_back(array.rows.start(file));
  const auto dataset = std::make_shared<const Dataset>(
      shards, DatasetOptions{.fields = {{.array = name}},
                             .sequences = Sequences{{{"", Boundaries::from_ends(ends)}}}});
  const Assembler assembler(dataset, {}, select_kernels());
  for (std::int64_t file = 0; file < dataset->size(); ++file)
    files.append(read_samples(assembler, {file})[0][py::int_(0)]);
  return files;
}

}  // namespace

void bind_sequences(py::module_& module) {
  module.def("read_by_file", read_by_file, "shards"_a, "array"_a);
  py::class_<Boundaries, std::shared_ptr<Boundaries>>(module, "Boundaries")
      .def_static("from_ends", from_table<Boundaries::from_ends>, "ends"_a)
      .def_static("from_lengths", from_table<Boundaries::from_lengths>, "lengths"_a)
      .def_static("scan", scan, "options"_a, "shards"_a, "kind"_a, "array"_a, "token"_a)
      .def("starts", [](const py::object& self) {
        const std::vector<std::int64_t>& starts = self.cast<const Boundaries&>().starts();
        Indices view(std::ssize(starts), starts.data(), self);
        view.attr("setflags")(false);
        return view;
      });
  py::class_<Sequences>(module, "Sequences")
      .def(py::init([](const std::map<std::string, std::shared_ptr<Boundaries>>& boundaries,
                       std::int64_t before, std::int64_t after) {
             return Sequences{{boundaries.begin(), boundaries.end()}, before, after};
           }),
           "boundaries"_a, "before"_a, "after"_a);
  py::class_<Collation>(module, "Collation")
      .def(py::init([](const std::string& kind, std::int64_t multiple, Shape to, bool left,
                       std::int64_t budget, bool apart) {
             using enum Collation::Kind;
             return Collation{kind == "padded" ? padded : (kind == "joined" ? joined : stacked),
                              multiple,
                              std::move(to),
                              left,
                              budget,
                              apart};
           }),
           "kind"_a = "stacked", "multiple"_a = 1, "to"_a = Shape{}, "left"_a = false, "budget"_a = 0,
           "apart"_a = false);
  py::class_<Grouping, std::shared_ptr<Grouping>>(module, "Budget")
      .def(py::init([](const Collection& collection, const Augment& augment, const Collation& collation,
                       std::int64_t block_size) {
             const WithoutGil unlocked;
             return for_python(plan_budget(collection, augment, collation, block_size));
           }),
           "collection"_a, "augment"_a, "collation"_a, "block_size"_a)
      .def("__len__", &Grouping::count)
      .def_property_readonly("fingerprint", &Grouping::fingerprint);
}

}  // namespace fastshard::bindings
