#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include "shards.hpp"

namespace fastshard::testing {
namespace {

// Gives each element of the file its place in C order.
void number_elements(const std::string& path, std::int64_t count) {
  std::vector<std::int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  file.seekp(-4 * count, std::ios::end).write(reinterpret_cast<const char*>(numbers.data()), 4 * count);
}

TEST_CASE("Channels are picked from a file in any order and direction of its axes") {
  const Shape shape{3, 5, 7, 6};
  const Shape strides = dense_strides(shape, 1);
  const NumberedShards files({3}, {5, 7, 6}, "<i4");
  number_elements(files.paths[0], element_count(shape));
  const std::vector<int> order =
      GENERATE(std::vector{0, 1, 2, 3}, std::vector{0, 3, 1, 2}, std::vector{2, 1, 3, 0});
  const auto reversed = GENERATE(range<std::uint64_t>(0, 16));
  const chunks::Turn turn{order, reversed};
  const Shape channels{4, 0, 1};

  Source source{{{"", files.paths}}};
  source.readings[""] = {{"", {{.turn = turn}}}};
  const DatasetOptions options{.fields = {{.channels = Selection{channels}}},
                               .read = {.io = reversed % 3 == 0 ? Io::mmap : Io::pread}};
  const Loader loader(Collection(std::make_shared<Dataset>(std::make_shared<ShardSet>(source), options)),
                      {.batch_size = shape[order[0]], .threads = 2});
  const Batch batch = loader.read_epoch(0)->next().value_or(Batch{});
  REQUIRE(batch.size == shape[order[0]]);

  const Shape shown{batch.size, 3, shape[order[2]], shape[order[3]]};
  std::vector<std::int32_t> expected(element_count(shown));
  for (std::int64_t at = 0; at < std::ssize(expected); ++at) {
    std::int64_t rest = at;
    for (int axis = 3; axis >= 0; rest /= shown[axis--]) {
      const int stored = order[axis];
      const std::int64_t index = axis == 1 ? channels[rest % 3] : rest % shown[axis];
      expected[at] += static_cast<std::int32_t>(
          strides[stored] * ((reversed >> stored & 1) != 0 ? shape[stored] - 1 - index : index));
    }
  }
  const auto* found = reinterpret_cast<const std::int32_t*>(batch.buffers[0].get());
  REQUIRE(std::vector(found, found + expected.size()) == expected);
}

}  // namespace
}  // namespace fastshard::testing
