#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "shards.hpp"

namespace fastshard::testing {
namespace {

// Written by Pillow, of 11x7 and 6x9 pixels. Each holds its row, its column and its file's number.
constexpr std::array numbered_pngs{
    std::string_view(
        "89504e470d0a1a0a0000000d49484452000000070000000b08020000003cf200ff0000001749444154789c6364606060"
        "6044472c8c206174303c44011edd003ae39f817b0000000049454e44ae426082"),
    std::string_view(
        "89504e470d0a1a0a0000000d49484452000000090000000608020000009ea523920000001849444154789c6364606064"
        "600411988885910127a0b71c000ee800241bff56c40000000049454e44ae426082")};

std::vector<std::string> write_pngs(const std::string& stem, int count) {
  std::vector<std::string> paths;
  for (int number = 0; number < count; ++number) {
    std::ofstream file(paths.emplace_back(concat(stem, number, ".png")), std::ios::binary);
    const std::string digits(numbered_pngs[number % 2]);
    for (std::size_t at = 0; at < digits.size(); at += 2)
      file << static_cast<char>(std::stoi(digits.substr(at, 2), nullptr, 16));
  }
  return paths;
}

TEST_CASE("Threads crop pictures of two sizes, staged or not") {
  const NumberedShards labels({40}, 1);
  const bool staged = GENERATE(false, true);
  const Source source{.arrays = {{"x", write_pngs(labels.paths[0], 40)}, {"y", labels.paths}},
                      .may_be_staged = staged};
  DatasetOptions options{.fields = {{.array = "x"}, {.array = "y"}, {.info = Info::matrix}}};
  if (staged) options.read.stage.folder = labels.paths[0] + ".stage";
  const Loader loader(Collection(std::make_shared<Dataset>(std::make_shared<ShardSet>(source), options)),
                      {.batch_size = 4, .shuffle = true, .augment = {.crop = Size{1, 5}}, .threads = 3});
  std::int64_t samples = 0;
  for (std::int64_t epoch = 0; epoch < 3; ++epoch) {
    for (auto stream = loader.read_epoch(epoch); const auto batch = stream->next();) {
      for (std::int64_t i = 0; i < batch->size; ++i, ++samples) {
        const auto* pixels = reinterpret_cast<const std::uint8_t*>(batch->buffers[0].get()) + 15 * i;
        const auto* matrix = reinterpret_cast<const double*>(batch->buffers[2].get()) + 6 * i;
        const std::int32_t label = reinterpret_cast<const std::int32_t*>(batch->buffers[1].get())[i];
        REQUIRE((pixels[4] == matrix[2] && pixels[9] == matrix[5] + 4 && pixels[14] == label % 2));
      }
    }
  }
  REQUIRE(samples == 120);
}

TEST_CASE("A picture that is cut short is an error that names it") {
  const NumberedShards folder({1}, 1);
  const std::vector<std::string> paths = write_pngs(folder.paths[0], 3);
  std::filesystem::resize_file(paths[2], 60);
  const DatasetOptions options{.fields = {{.resize = Size{4, 4}}}};
  const Loader loader(
      Collection(std::make_shared<Dataset>(std::make_shared<ShardSet>(Source{{{"", paths}}}), options)),
      {.batch_size = 2, .threads = 2});
  const auto stream = loader.read_epoch(0);
  REQUIRE(stream->next());
  REQUIRE_THROWS_WITH(stream->next(), Catch::Matchers::ContainsSubstring("2.png: it is cut short"));
}

}  // namespace
}  // namespace fastshard::testing
