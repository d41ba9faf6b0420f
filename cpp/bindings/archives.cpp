// The indexes of tar and zip files, and their members.
#include "archives.hpp"

#include "fastshard/files/members.hpp"

namespace fastshard::bindings {
namespace {

using py::literals::operator""_a;

// `read(offset, size)` is Python's, so it serves objects too, and an interrupt ends a long scan.
ReadBytes reading(const py::function& read, WithoutGil& unlocked) {
  return [&](std::int64_t offset, std::int64_t size) {
    std::string bytes;
    unlocked.with_gil([&] { bytes = read(offset, size).cast<std::string>(); });
    return bytes;
  };
}

py::object find_member(const ArchiveIndex& index, std::string_view name) {
  const ArchiveMember* found = index.find(name);
  if (found == nullptr) return py::none();
  return py::make_tuple(found->offset, found->stored_size, found->size, found->method,
                        found->has_crc != 0 ? std::optional(found->crc) : std::nullopt);
}

Indices places_of(const ArchiveIndex& index, std::string_view names) {
  std::vector<std::int64_t> table;
  for_each_name(names, [&](std::string_view name) {
    const ArchiveMember& member = index.readable(name);
    table.insert(table.end(), {member.offset, member.stored_size, member.size, member.method, member.crc});
  });
  return Indices(Shape{std::ssize(table) / 5, 5}, table.data());
}

std::shared_ptr<MemberArrays> describe_members(const std::string& path,
                                               std::pair<std::int64_t, std::int64_t> version,
                                               const std::shared_ptr<ArchiveIndex>& index, std::string names,
                                               const std::string& form, const Raw& raw,
                                               const py::function& read) {
  const std::optional<RawFormat> format = to_raw(raw);
  MemberForm taken_for = form == "bytes" ? MemberForm::bytes : MemberForm::arrays;
  if (form == "number") taken_for = MemberForm::number;
  WithoutGil unlocked;
  return std::make_shared<MemberArrays>(path, version, index, std::move(names), taken_for, format,
                                        reading(read, unlocked));
}

}  // namespace

std::optional<RawFormat> to_raw(const Raw& raw) {
  if (!raw) return std::nullopt;
  const auto& [type, big_endian, shape, offset, from_start, any_file] = *raw;
  return RawFormat{dtype_from(type), big_endian, shape, offset, from_start, any_file};
}

py::list describe_arrays(const ScannedFile& scanned, bool compressed) {
  py::list arrays;
  for (const ArrayInfo& info : scanned.arrays) {
    arrays.append(py::dict("name"_a = decode(info.name), "dtype"_a = info.dtype ? name_of(*info.dtype) : "",
                           "problem"_a = decode(info.problem), "shape"_a = py::tuple(py::cast(info.shape)),
                           "big_endian"_a = info.big_endian, "fortran_order"_a = info.fortran_order,
                           "offset"_a = info.offset, "compressed"_a = compressed || info.deflated,
                           "dates"_a = decode(info.dates), "warning"_a = decode(scanned.warning)));
  }
  return arrays;
}

void bind_archives(py::module_& module) {
  module.attr("ARCHIVE_INDEX_VERSION") = ArchiveIndex::version;
  module.def("in_natural_order", [](std::string_view names) { return py::bytes(in_natural_order(names)); });
  py::class_<ArchiveIndex, std::shared_ptr<ArchiveIndex>>(module, "ArchiveIndex")
      .def_static(
          "scan",
          [](const py::function& read, std::int64_t size, std::int64_t gap) -> std::shared_ptr<ArchiveIndex> {
            WithoutGil unlocked;
            return ArchiveIndex::scan(reading(read, unlocked), size, gap);
          },
          "read"_a, "size"_a, "gap"_a)
      .def_static(
          "from_bytes",
          [](std::string_view data, std::int64_t size) -> std::shared_ptr<ArchiveIndex> {
            return ArchiveIndex::from_bytes(data, size);
          },
          "data"_a, "size"_a)
      .def("to_bytes", [](const ArchiveIndex& index) { return py::bytes(index.to_bytes()); })
      .def("names", [](const ArchiveIndex& index) { return py::bytes(index.names()); })
      .def("folders", [](const ArchiveIndex& index) { return py::bytes(index.folders()); })
      .def("find", find_member, "name"_a)
      .def("places", places_of, "names"_a);
  py::class_<MemberArrays, std::shared_ptr<MemberArrays>>(module, "MemberArrays")
      .def(py::init(&describe_members), "path"_a, "version"_a, "index"_a, "names"_a, "form"_a, "raw"_a,
           "read"_a)
      .def("first", [](const MemberArrays& members) {
        return describe_arrays(members.kinds.at(0),
                               members.form == MemberForm::arrays && members.entries[0].member->method != 0);
      });
}

}  // namespace fastshard::bindings
