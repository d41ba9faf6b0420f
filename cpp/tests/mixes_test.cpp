#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "shards.hpp"

namespace fastshard::testing {
namespace {

std::vector<std::int32_t> numbers_in(const Batch& batch) {
  const auto* first = reinterpret_cast<const std::int32_t*>(batch.buffers[0].get());
  return {first, first + batch.size};
}

TEST_CASE("A mix holds its shares, and carries on through its sources") {
  const NumberedShards shards({100, 900}, 1);
  const Collection all = shards.open(GENERATE(Io::mmap, Io::pread));
  const std::int64_t block_size = GENERATE(0, 256);
  const Loader loader(Collection::mix({all.slice(0, 1, 100), all.slice(100, 1, 900)}, {1, 3}, 400),
                      {.batch_size = 40, .shuffle = true, .seed = 3, .block_size = block_size, .threads = 3});
  std::vector<int> times(1000);
  for (std::int64_t epoch = 0; epoch < 3; ++epoch) {
    for (auto stream = loader.read_epoch(epoch); auto batch = stream->next();) {
      const std::vector<std::int32_t> numbers = numbers_in(*batch);
      for (const std::int32_t number : numbers) ++times[number];
      if (block_size == 0)
        REQUIRE(std::ranges::count_if(numbers, [](int number) { return number < 100; }) == 10);
    }
  }
  REQUIRE(std::count(times.begin(), times.begin() + 100, 3) == 100);
  REQUIRE(std::count(times.begin() + 100, times.end(), 1) == 900);
}

TEST_CASE("Weighted samples come their share of times, and bad weights are refused") {
  const NumberedShards shards({4}, 1);
  const Collection data = shards.open(Io::mmap);
  const Loader loader(data.weighted(std::vector{1.0, 0.0, 3.0, 2.0}, 6), {.batch_size = 6});
  REQUIRE(numbers_in(loader.read_epoch(0)->next().value_or(Batch{})) == std::vector{0, 2, 2, 2, 3, 3});

  using Catch::Matchers::ContainsSubstring;
  const NumberedShards wider({4}, 2);
  REQUIRE_THROWS_WITH(Collection::mix({data, data}, {1, -1}), ContainsSubstring("source 1 is -1"));
  REQUIRE_THROWS_WITH(Collection::mix({data, data}, {1, 1, 1}), ContainsSubstring("needs as many weights"));
  REQUIRE_THROWS_WITH(Collection::mix({data, data.slice(0, 1, 0)}),
                      ContainsSubstring("Source 1 has no samples"));
  REQUIRE_THROWS_WITH(Collection::mix({data, wider.open(Io::mmap)}), ContainsSubstring("and source 1 int32"));
}

}  // namespace
}  // namespace fastshard::testing
