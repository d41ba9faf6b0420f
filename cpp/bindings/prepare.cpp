#include "common.hpp"
#include "fastshard/prepare/checksum.hpp"
#include "fastshard/prepare/statistics.hpp"

namespace fastshard::bindings {
namespace {

using py::literals::operator""_a;
// Count, mean, squares, min and max. A double holds any count below 2^53.
using MomentRows = py::array_t<double, py::array::c_style | py::array::forcecast>;
constexpr py::ssize_t columns = 5;

MomentRows to_rows(const std::vector<Moments>& moments) {
  MomentRows rows({std::ssize(moments), columns});
  double* out = rows.mutable_data();
  for (const Moments& row : moments) {
    for (const double value : {static_cast<double>(row.count), row.mean, row.squares, row.min, row.max})
      *out++ = value;
  }
  return rows;
}

MomentRows merge_rows(const MomentRows& rows, py::ssize_t channels) {
  if (channels < 1 || rows.size() % (channels * columns) != 0)
    refuse("The moments do not fit ", channels, " channels.");
  std::vector<Moments> moments;
  for (const double* row = rows.data(); row != rows.data() + rows.size(); row += columns) {
    moments.push_back({static_cast<std::int64_t>(row[0]), row[1], row[2], row[3], row[4]});
  }
  return to_rows(merge_sections(moments, channels));
}

py::tuple summarise_collection(const Collection& collection,
                               const std::vector<std::pair<double, bool>>& fields, int threads,
                               std::int64_t memory, std::int64_t rank, std::int64_t world_size, bool joint,
                               const py::function& progress) {
  StatisticsOptions options{{}, threads, memory, rank, world_size, joint};
  for (const auto& [nodata, count_labels] : fields) options.fields.push_back({nodata, count_labels});
  const PartialStatistics partial = [&] {
    WithoutGil unlocked;
    return summarise(collection, options, [&](std::int64_t samples) {
      unlocked.with_gil([&] { progress(samples); });  // Running Python code also lets Ctrl-C through.
    });
  }();
  return py::make_tuple(partial.channels, to_rows(partial.moments), partial.labels);
}

std::uint32_t checksum(const py::buffer& data, std::uint32_t crc) {
  const py::buffer_info info = data.request();
  if (PyBuffer_IsContiguous(info.view(), 'C') == 0) refuse("crc32 needs contiguous bytes.");
  const WithoutGil unlocked;
  return crc32_of(
      {static_cast<const std::byte*>(info.ptr), static_cast<std::size_t>(info.size * info.itemsize)}, crc);
}

}  // namespace

void bind_prepare(py::module_& module) {
  module.def("has_fast_crc32", has_fast_crc32);
  module.def("crc32", checksum, "data"_a, "crc"_a);
  module.def("summarise", summarise_collection, "collection"_a, "fields"_a, "threads"_a, "memory"_a, "rank"_a,
             "world_size"_a, "joint"_a, "progress"_a);
  module.def("merge_sections", merge_rows, "moments"_a, "channels"_a);
}

}  // namespace fastshard::bindings
