// Tables of paths, and lists of pictures.
#include "pictures.hpp"

#include "fastshard/files/picture_set.hpp"

namespace fastshard::bindings {

std::shared_ptr<const PictureList> to_pictures(py::handle given) {
  auto list = std::make_shared<PictureList>();
  if (const py::object paths = given.attr("paths"); !paths.is_none())
    list->paths = paths.attr("native").cast<std::shared_ptr<PathTable>>();
  const py::object encode = py::module_::import("os").attr("fsencode");
  for (const py::handle holder : given.attr("holders"))
    list->holders.push_back(encode(holder).cast<std::string>());
  if (list->holders.empty()) return list;
  const auto members = given.attr("members").cast<Indices>();
  if (members.ndim() != 2 || members.shape(1) != 5)
    refuse("Each member of a list of pictures has five numbers.");
  const auto headers = given.attr("headers").cast<Indices>();
  list->headers.assign(headers.data(), headers.data() + headers.size());
  list->members.reserve(members.shape(0));
  for (auto row = to_span(members); !row.empty(); row = row.subspan(5)) {
    const auto narrow = [](std::int64_t value) {
      return static_cast<std::uint32_t>(std::min<std::uint64_t>(value, UINT32_MAX));  // That is then refused.
    };
    list->members.push_back({row[1], narrow(row[0]), narrow(row[2]), narrow(row[3]), narrow(row[4])});
  }
  return list;
}

void bind_pictures(py::module_& module) {
  using py::literals::operator""_a;
  module.def("picture_suffixes",
             [] { return std::vector(picture_suffixes().begin(), picture_suffixes().end()); });
  module.def(
      "picture_header",
      [](const py::function& read, std::int64_t size) {
        const picture::Header header = picture::read_header(
            [&](std::int64_t offset, std::int64_t wanted) {
              return read(offset, wanted).cast<std::string>();
            },
            size);
        const std::array names{"JPEG", "PNG", "other"};
        return py::make_tuple(names.at(static_cast<int>(header.format)), name_of(header.dtype),
                              py::make_tuple(header.channels, header.height, header.width));
      },
      "read"_a, "size"_a);
  module.def(
      "packed_headers",
      [](const py::array_t<std::uint8_t, py::array::c_style>& data, const Indices& sizes) {
        Indices headers(sizes.size());
        std::int64_t* header = headers.mutable_data();
        codec::Bytes rest = std::as_bytes(std::span(data.data(), data.size()));
        {
          const WithoutGil unlocked;
          for (const std::int64_t size : to_span(sizes)) {
            if (size < 0 || size > std::ssize(rest)) refuse("The pictures' sizes exceed their bytes.");
            *header++ = static_cast<std::int64_t>(packed_header(rest.first(size)));
            rest = rest.subspan(size);
          }
        }
        return headers;
      },
      "data"_a, "sizes"_a);
  py::class_<PathTable, std::shared_ptr<PathTable>>(module, "PathTable")
      .def(py::init([](const py::iterable& runs, bool sorts) {
             auto table = std::make_shared<PathTable>();
             for (const py::handle run : runs) {
               const auto [folder, names] = run.cast<std::pair<std::string, std::string_view>>();
               table->append(folder, names, sorts);
             }
             table->shrink_to_fit();
             return table;
           }),
           "runs"_a, "sorts"_a)
      .def("__len__", &PathTable::size)
      .def(
          "path",
          [](const PathTable& table, std::int64_t file) {
            if (file < 0 || file >= table.size()) throw py::index_error("There is no such file.");
            return decode(table.path(file));
          },
          "file"_a)
      .def("folders",
           [](const PathTable& table) {
             py::list folders;
             for (std::int64_t run = 0; run < table.runs().size(); ++run)
               folders.append(py::make_tuple(decode(table.folders()[run]),
                                             table.runs().start(run + 1) - table.runs().start(run)));
             return folders;
           })
      .def(
          "names",
          [](const PathTable& table, std::int64_t run) {
            if (run < 0 || run >= table.runs().size()) throw py::index_error("There is no such folder.");
            return py::bytes(table.names(run));
          },
          "run"_a);
}

}  // namespace fastshard::bindings
