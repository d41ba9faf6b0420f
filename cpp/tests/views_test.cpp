#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "shards.hpp"

namespace fastshard::testing {

TEST_CASE("Each view has its own augmentation, and holds its own row") {
  const NumberedShards shards({30, 30}, {3, 23, 29}, "<u4");
  const DatasetOptions options{.fields = {{}, {.view = 1, .crop_share = 0.5}, {.info = Info::index}},
                               .read = {.io = GENERATE(Io::mmap, Io::pread)}};
  const Collection data(
      std::make_shared<Dataset>(std::make_shared<ShardSet>(Source{{{"", shards.paths}}}), options));
  const Augment large{.hflip = true, .crop = Size{17, 17}};
  const Augment small{.crop = Size{5, 5}};
  const Loader loader(data,
                      {.batch_size = 7, .shuffle = true, .augment = {.views = {large, small}}, .threads = 2});
  for (auto stream = loader.read_epoch(0); auto batch = stream->next();) {
    const auto* rows = reinterpret_cast<const std::int64_t*>(batch->buffers[2].get());
    for (const auto& [view, each] : {std::pair{0, 3 * 17 * 17}, std::pair{1, 3 * 5 * 5}}) {
      const auto* values = reinterpret_cast<const std::uint32_t*>(batch->buffers[view].get());
      for (std::int64_t sample = 0; sample < batch->size; ++sample, values += each)
        REQUIRE(std::count(values, values + each, rows[sample]) == each);
    }
  }
  REQUIRE_THROWS_WITH(Loader(data, {.augment = {.hflip = true, .views = {large, small}}}),
                      Catch::Matchers::ContainsSubstring("either options, or views"));
}

}  // namespace fastshard::testing
