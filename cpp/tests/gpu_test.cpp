#include "fastshard/pipeline/gpu.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstring>

#include "fake_gpu/fake_gpu.hpp"
#include "fastshard/cuda/draft.hpp"
#include "fastshard/cuda/kernels/numbers.hpp"
#include "shards.hpp"

namespace fastshard::testing {
namespace {

// Of exactly that size, so that a sanitizer sees any stray access.
Buffer gpu_memory(std::int64_t bytes) {
  return {static_cast<std::byte*>(::operator new(bytes, std::align_val_t{256})),
          [](std::byte* memory) { ::operator delete(memory, std::align_val_t{256}); }};
}

std::int64_t bytes_of_field(const Loader& loader, const Batch& batch, std::size_t field) {
  return element_count(batch.shape(loader.types()[field], field)) * size_of(loader.types()[field].dtype);
}

// Nothing is synchronised until all epochs have been launched.
void require_the_hosts_batches(const Collection& data, LoaderOptions options, std::int64_t device_memory) {
  constexpr int epochs = 3;
  const Loader host(data, options);
  options.gpu = GpuOptions{.memory = device_memory};
  const Loader loader(data, options);
  const auto gpu = std::make_shared<Gpu>(loader, gpu_memory);
  std::deque<Buffer> made;
  for (int epoch = 0; epoch < epochs; ++epoch) {
    for (GpuStream stream(gpu, {loader.plan(epoch)}); auto batch = stream.next();) {
      std::vector<std::uint64_t> addresses;
      for (std::size_t field = 0; field < loader.types().size(); ++field) {
        const Buffer& buffer = made.emplace_back(gpu_memory(bytes_of_field(loader, *batch, field)));
        addresses.push_back(std::bit_cast<std::uint64_t>(buffer.get()));
      }
      stream.make(*batch, addresses, nullptr);
    }
  }
  fake_gpu_synchronize(nullptr);
  for (int epoch = 0; epoch < epochs; ++epoch) {
    for (auto stream = host.read_epoch(epoch); auto batch = stream->next();) {
      for (std::size_t field = 0; field < host.types().size(); ++field, made.pop_front())
        REQUIRE(std::memcmp(made.at(0).get(), batch->buffers[field].get(),
                            bytes_of_field(host, *batch, field)) == 0);
    }
  }
  REQUIRE(loader.counters().at("resident_bytes") > 0);
  REQUIRE(loader.counters().at("host_batches") == 0);
}

}  // namespace

TEST_CASE("Threads fill and stream for a GPU that makes the host's batches") {
  fake_gpu_reset(GENERATE(false, true));
  const NumberedShards shards({50, 1, 70}, {3, 29, 29}, "<i4");
  const DatasetOptions options{
      .fields = {{.pad = {Padding::Mode::reflect}, .mean = {1, 2, 3}, .std = {7}, .jitter = true},
                 {.pad = {.value = 9}, .dtype = DType::int64},
                 {.info = Info::index}},
      .read = {.io = GENERATE(Io::mmap, Io::pread)}};
  const Collection data(
      std::make_shared<Dataset>(std::make_shared<ShardSet>(Source{{{"", shards.paths}}}), options));
  Augment augment{.hflip = true, .rot90 = true};
  augment.pad = {3};
  augment.crop = Size{9, 9};
  augment.rotate = {Range{-40, 40, 0.5}};
  augment.jitter = Jitter{.noise = Range{0, 1, 0.5},
                          .blur = Range{0.5, 1, 0.5},
                          .coarsen = Range{0.3, 0.9, 0.5},
                          .gamma = Range{0.5, 2, 0.5}};
  require_the_hosts_batches(data, {.batch_size = 8, .shuffle = true, .augment = augment, .threads = 3},
                            GENERATE(1 << 20, 1 << 30));
}

TEST_CASE("A GPU packs documents as the host does") {
  fake_gpu_reset(GENERATE(false, true));
  std::vector<std::int64_t> lengths = counting(200);
  for (std::int64_t& length : lengths) length = length * 37 % 61;
  const auto boundaries = Boundaries::from_lengths(lengths);
  const NumberedShards shards({1000, 3, boundaries->total() - 1003}, Shape{}, "<i4");
  const DatasetOptions options{
      .fields = {{.dtype = DType::int64, .first = -100, .blank = -1}, {.info = Info::offsets}},
      .sequences = Sequences{{{"", boundaries}}}};
  const Collection data(
      std::make_shared<Dataset>(std::make_shared<ShardSet>(Source{{{"", shards.paths}}}), options));
  require_the_hosts_batches(data.packed(64), {.batch_size = 5, .shuffle = true, .threads = 2}, 1 << 30);
}

TEST_CASE("A GPU's own NaN stays one in half precision") {
  const auto nan = std::bit_cast<float>(0x7FFFFFFF);
  for (const cuda::Type type : {cuda::type_of(DType::float16), cuda::type_of(DType::bfloat16)})
    REQUIRE(cuda::is_nan(cuda::real_in<float>(cuda::rounded(nan, type), type)));
}

TEST_CASE("A task that would reach outside its memory is refused on the host") {
  const cuda::Spot spot = cuda::Spot(1000, 64) + 16;
  REQUIRE(spot.checked(-16, 48) == 1016);
  REQUIRE_THROWS_AS(spot.checked(-17, 48), std::logic_error);
  REQUIRE_THROWS_AS(spot.checked(-16, 49), std::logic_error);
}

}  // namespace fastshard::testing
