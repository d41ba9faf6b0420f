#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "fastshard/chunks/description.hpp"
#include "shards.hpp"

namespace fastshard::testing {
namespace {

constexpr std::int64_t width = 2001;

void append_numbers(const Batch& batch, std::vector<std::int64_t>& numbers) {
  const auto* row = reinterpret_cast<const std::int32_t*>(batch.buffers[0].get());
  for (std::int64_t i = 0; i < batch.size; ++i, row += width) {
    REQUIRE(std::count(row, row + width, row[0]) == width);
    numbers.push_back(row[0]);
  }
}

TEST_CASE("Batches follow the plan, whatever reads and assembles them") {
  std::vector<std::int64_t> counts(50, 1);  // Enough files for several verifying tasks.
  counts.insert(counts.end(), {300, 0, 650});
  const NumberedShards shards(counts, width);
  const LoaderOptions options{.batch_size = GENERATE(7, 150),
                              .shuffle = true,
                              .block_size = GENERATE(0, 200),
                              .rank = 1,
                              .world_size = 2,
                              .threads = GENERATE(0, 3, 16)};
  const Loader loader(shards.open(GENERATE(Io::mmap, Io::pread), options.block_size > 0), options);
  const auto stream = loader.start({.plan = loader.plan(4), .endless = true});
  for (const std::int64_t epoch : {4, 5}) {
    std::vector<std::int64_t> expected(500);
    loader.plan(epoch)->fill(0, expected);
    std::vector<std::int64_t> numbers;
    for (std::int64_t step = 0; step < loader.steps(); ++step)
      append_numbers(stream->next().value_or(Batch{}), numbers);
    REQUIRE(numbers == expected);
  }
}

TEST_CASE("Narrow, padded boxes hold their own rows, from either store") {
  const bool big_endian = GENERATE(false, true);
  const NumberedShards shards({40, 40}, {3, 23, 29}, big_endian ? ">u4" : "<u4");
  const Padding pad{GENERATE(Padding::Mode::constant, Padding::Mode::reflect), -1};
  const Field picture{
      .channels = Selection{{2, 0}}, .steps = Selection{{0, 2}}, .pad = pad, .dtype = DType::int64};
  const DatasetOptions options{
      .fields = {picture, {.info = Info::index}}, .window = 3, .read = {.io = GENERATE(Io::mmap, Io::pread)}};
  const Collection data(
      std::make_shared<Dataset>(std::make_shared<ShardSet>(Source{{{"", shards.paths}}}), options));
  const Augment augment{.hflip = true, .rot90 = true, .pad = {5}, .crop = Size{17, 17}};
  const Loader loader(
      Collection::join({data, data.slice(70, -3, 20)}),
      {.batch_size = 50, .shuffle = true, .block_size = GENERATE(0, 64), .augment = augment, .threads = 3});
  constexpr std::int64_t per_step = 2 * 17 * 17;
  std::int64_t padding = 0;
  for (auto stream = loader.read_epoch(0); auto batch = stream->next();) {
    const auto* values = reinterpret_cast<const std::int64_t*>(batch->buffers[0].get());
    for (const std::int64_t window :
         std::span(reinterpret_cast<const std::int64_t*>(batch->buffers[1].get()), batch->size)) {
      for (const std::int64_t step : {0, 2}) {
        const auto row = static_cast<std::uint32_t>(window + window / 38 * 2 + step);
        const std::int64_t outside = std::count(values, values + per_step, -1);
        REQUIRE(std::count(values, values + per_step, big_endian ? __builtin_bswap32(row) : row) ==
                per_step - outside);
        padding += outside;
        values += per_step;
      }
    }
  }
  REQUIRE((padding > 0) == (pad.mode == Padding::Mode::constant));
}

TEST_CASE("A batch outlives its loader, also when the data is shorter than the queue") {
  const NumberedShards shards({5}, width);
  std::vector<Batch> batches;
  {
    const Loader loader(shards.open(Io::mmap), {.batch_size = 2, .threads = 2, .prefetch = 50});
    for (auto stream = loader.read_epoch(0); auto batch = stream->next();) batches.push_back(*batch);
  }
  std::vector<std::int64_t> numbers;
  for (const Batch& batch : batches) append_numbers(batch, numbers);
  REQUIRE(numbers == counting(5));
}

TEST_CASE("Streams can be abandoned at any point, and then write to no supplied buffer") {
  const NumberedShards shards({900}, width);
  const Loader loader(shards.open(GENERATE(Io::mmap, Io::pread)),
                      {.batch_size = 100, .shuffle = true, .threads = GENERATE(3, 16)});
  for (int round = 0; round < 20; ++round) {
    std::vector<std::vector<std::byte>> buffers(6, std::vector<std::byte>(100 * width * 4));
    const bool supplied = round % 5 == 0;
    const auto stream = loader.start({loader.plan(round)}, supplied);
    for (std::size_t i = 0; supplied && i < buffers.size(); ++i) stream->supply({buffers[i].data()});
    for (int step = 0; step < round % 4; ++step) REQUIRE(stream->next());
    REQUIRE(stream->close());
    buffers.clear();  // The sanitizers see a later write.
  }
}

TEST_CASE("An error comes after all batches before it, however many are in flight") {
  const NumberedShards shards({900, 100}, width);
  const Loader loader(shards.open(GENERATE(Io::mmap, Io::pread)),
                      {.batch_size = 300, .threads = GENERATE(0, 16), .prefetch = 12});
  std::filesystem::resize_file(shards.paths[1], 100);
  const auto stream = loader.start({});
  const std::vector<std::int64_t> firsts{0, 300, 600, 600, 900, 0}, sizes{300, 300, 0, 300, 100, 300};
  for (std::size_t i = 0; i < firsts.size(); ++i) {
    std::vector<std::int64_t> indices(sizes[i]);
    std::iota(indices.begin(), indices.end(), firsts[i]);
    stream->feed(indices, 0, static_cast<std::int64_t>(i), -1);
  }
  std::vector<std::int64_t> numbers;
  for (int step = 0; step < 4; ++step) append_numbers(stream->next().value_or(Batch{}), numbers);
  REQUIRE(numbers == counting(900));
  REQUIRE_THROWS_WITH(stream->next(), Catch::Matchers::ContainsSubstring("1.npy was truncated"));
}

TEST_CASE("Threads share the chunks of a sample, and a damaged one fails only its batch") {
  constexpr std::int64_t samples = 6, rows = 80;
  const NumberedShards shards({samples * rows}, width);
  const auto array = std::make_shared<chunks::Description>();  // Each of the file's rows as a chunk.
  array->path = shards.paths[0];
  array->info.dtype = DType::int32;
  array->info.item_size = 4;
  array->info.shape = {samples, rows, width};
  array->info.strides = dense_strides({1, 1, width}, 4);
  if (GENERATE(false, true)) array->packing = {.unpacked = DType::int32, .round = true};
  auto& table = array->chunking.emplace(chunks::Chunking{{1, 1, width}, {1, 1, width}}).table;
  array->chunking->bytes = 4 * width;
  for (std::int64_t row = -samples * rows; row < 0; ++row) {
    table.offsets.push_back(static_cast<std::int64_t>(std::filesystem::file_size(array->path)) +
                            row * 4 * width);
    table.sizes.push_back(row == -rows / 2 ? 4 : 4 * width);
  }
  const Source source{{{"", {}, {}, std::vector<DescribedArray>{{"", "", {array}}}}}};
  const Loader loader({std::make_shared<Dataset>(std::make_shared<ShardSet>(source), DatasetOptions{})},
                      {.threads = 8, .memory = 64 << 20});
  REQUIRE(loader.pipeline().memory.portions == 8);
  const auto stream = loader.start({});
  std::vector<std::int64_t> numbers;
  for (std::int64_t step = 0; step < samples; ++step) stream->feed({step}, 0, step, -1);
  for (std::int64_t step = 0; step < samples - 1; ++step) {
    Batch batch = stream->next().value_or(Batch{});
    REQUIRE((batch.read_bytes == rows * width * 4 && batch.needed_bytes == batch.read_bytes));
    batch.size = rows;
    append_numbers(batch, numbers);
  }
  REQUIRE(numbers == counting((samples - 1) * rows));
  REQUIRE_THROWS_WITH(stream->next(), Catch::Matchers::ContainsSubstring("it holds 4 bytes"));
}

TEST_CASE("A file that shrinks is an error that names it") {
  const NumberedShards shards({600}, width);
  const Loader loader(shards.open(GENERATE(Io::mmap, Io::pread)),
                      {.batch_size = 100, .threads = 2, .memory = 4 << 20});
  const auto stream = loader.read_epoch(0);
  REQUIRE(stream->next());
  std::filesystem::resize_file(shards.paths[0], 100);
  std::vector<std::int64_t> numbers;
  const auto drain = [&] {
    while (const auto batch = stream->next()) append_numbers(*batch, numbers);
  };
  REQUIRE_THROWS_WITH(drain(), Catch::Matchers::ContainsSubstring("0.npy was truncated"));
}

TEST_CASE("Each rank's lane and what a resume leaves of it hold every sample once") {
  const Order order{GENERATE(1, 63, 1000, 4099), 9, true, GENERATE(0, 1, 200)};
  std::vector<Progress> history;
  std::vector<std::int64_t> seen;
  for (const Batching batching : {Batching{8, 3}, Batching{6, 5, Tail::pad}, Batching{3, 7}}) {
    std::int64_t steps = 0;
    for (std::int64_t rank = 0; rank < batching.world_size; ++rank) {
      const EpochPlan plan(order, 2, batching, rank, history);
      steps = history.size() < 2 ? plan.steps() / 3 : plan.steps();
      std::vector<std::int64_t> indices(plan.start_of(steps));
      plan.fill(0, indices);
      std::ranges::copy_if(indices, std::back_inserter(seen), [](std::int64_t index) { return index >= 0; });
    }
    history.push_back({batching, steps});
  }
  std::ranges::sort(seen);
  REQUIRE(seen == counting(order.samples));
}

TEST_CASE("Even ranges are found at both their ends, however long") {
  for (const std::int64_t length :
       {std::int64_t{1}, std::int64_t{3}, std::int64_t{49}, (std::int64_t{1} << 51) + 1}) {
    RangeIndex index;
    for (int range = 0; range < 300; ++range) index.append(length);
    for (std::int64_t range = 0; range < 300; ++range) {
      REQUIRE(index.find(range * length) == range);
      REQUIRE(index.find((range + 1) * length - 1) == range);
    }
  }
}

TEST_CASE("The order is the same on every machine") {
  std::vector<std::int64_t> indices(4);
  EpochPlan({1000, 0, true, 0}, 0, {1, 4}, 0).fill(0, indices);
  REQUIRE(indices == std::vector<std::int64_t>{378, 565, 536, 439});
}

}  // namespace
}  // namespace fastshard::testing
