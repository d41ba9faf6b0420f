#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "shards.hpp"

namespace fastshard::testing {
namespace {

template <class T>
std::span<const T> sample_of(const Batch& batch, std::size_t field, std::int64_t sample, std::size_t count) {
  return {reinterpret_cast<const T*>(batch.buffers[field].get()) + sample * count, count};
}

TEST_CASE("A stack holds its arrays' drawn rows, beside a static array and positions") {
  constexpr std::int64_t side = 13;
  constexpr std::int64_t plane = side * side;
  const NumberedShards flat({20, 20}, {side, side}, "<i4");
  const NumberedShards levels({20, 20}, {2, side, side}, GENERATE("<i4", "<u4"));
  const NumberedShards fixed({2, 2}, 1);
  const NumberedShards tokens({20, 20}, Shape{}, "<i4");
  const Source source{
      {{"t", flat.paths}, {"z", levels.paths}, {"fixed", fixed.paths}, {"ids", tokens.paths}}};
  const Field later{.steps = Selection{.drawn = StepRange{1, 4}},
                    .pad = {Padding::Mode::edge},
                    .dtype = DType::int64,
                    .to_layout = GENERATE("CHW", "HWC"),
                    .arrays = {"t", "z"}};
  const DatasetOptions options{.fields = {later,
                                          {.array = "fixed", .augment = false, .is_static = true},
                                          {.array = "ids", .positions_after = 7},
                                          {.info = Info::step},
                                          {.info = Info::index}},
                               .window = 5,
                               .read = {.io = GENERATE(Io::mmap, Io::pread)}};
  const Augment augment{.rot90 = true, .pad = {2}, .rotate = {{-30, 30, 0.5}}};
  const Loader loader(Collection(std::make_shared<Dataset>(std::make_shared<ShardSet>(source), options)),
                      {.batch_size = 8, .shuffle = true, .augment = augment, .threads = 2});
  std::int64_t samples = 0;
  for (auto stream = loader.read_epoch(0); auto batch = stream->next();) {
    for (std::int64_t i = 0; i < batch->size; ++i, ++samples) {
      const std::int64_t window = sample_of<std::int64_t>(*batch, 4, i, 1)[0];
      const std::int64_t row = window + window / 16 * 4;
      const std::int64_t step = sample_of<std::int64_t>(*batch, 3, i, 1)[0];
      REQUIRE(std::ranges::count(sample_of<std::int64_t>(*batch, 0, i, 3 * plane), row + step) == 3 * plane);
      REQUIRE(sample_of<std::int32_t>(*batch, 1, i, 2)[0] == window / 16 * 2);
      REQUIRE(sample_of<std::int64_t>(*batch, 2, i, 5)[4] == (row >= 4 && row <= 7 ? row - 4 : 4));
    }
  }
  REQUIRE(samples == 32);
}

}  // namespace
}  // namespace fastshard::testing
