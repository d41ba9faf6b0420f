#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <numeric>

#include "fastshard/pipeline/loader.hpp"

namespace fastshard::testing {

// A folder of shards whose rows hold their own number, removed at the end of the test.
class NumberedShards {
 public:
  NumberedShards(const std::vector<std::int64_t>& counts, std::int64_t width)
      : NumberedShards(counts, Shape{width}, "<i4") {}
  // The numbers are written in little-endian order, whatever `type` says.
  NumberedShards(const std::vector<std::int64_t>& counts, const Shape& row_shape, const std::string& type) {
    const std::int64_t width = element_count(row_shape);
    folder_ = std::filesystem::temp_directory_path() / "fastshard-XXXXXX";
    if (mkdtemp(folder_.data()) == nullptr) throw std::runtime_error("No temporary folder.");
    std::int32_t number = 0;
    for (const std::int64_t count : counts) {
      // Unpadded, so that the rows are unaligned.
      Shape shape = row_shape;
      shape.insert(shape.begin(), count);
      const std::string header = concat("{'descr':'", type, "','fortran_order':False,'shape':", shape, '}');
      std::ofstream file(paths.emplace_back(concat(folder_, '/', paths.size(), ".npy")), std::ios::binary);
      file << "\x93NUMPY\x01" << '\0' << static_cast<char>(header.size()) << '\0' << header;
      for (std::int64_t i = 0; i < count; ++i) {
        const std::vector<std::int32_t> row(width, number++);
        file.write(reinterpret_cast<const char*>(row.data()), width * 4);
      }
    }
  }
  NumberedShards(const NumberedShards&) = delete;
  NumberedShards& operator=(const NumberedShards&) = delete;
  ~NumberedShards() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  Collection open(Io io, bool staged = false) const {
    const DatasetOptions options{
        .read = {.io = io, .staged_io = io, .stage = {.folder = staged ? folder_ : ""}}};
    return {std::make_shared<Dataset>(std::make_shared<ShardSet>(Source{{{"", paths}}}), options)};
  }

  std::vector<std::string> paths;

 private:
  std::string folder_;
};

inline std::vector<std::int64_t> counting(std::int64_t count) {
  std::vector<std::int64_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

}  // namespace fastshard::testing
