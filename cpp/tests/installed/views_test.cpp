#include <ATen/core/Tensor.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fastshard/patches/patches.hpp>
#include <fastshard/torch.hpp>
#include <fastshard/xtensor.hpp>
#include <filesystem>
#include <ranges>
#include <xtensor/io/xnpy.hpp>

using Catch::Matchers::ContainsSubstring;
using fastshard::DType;
using fastshard::Field;
using fastshard::Loader;
using fastshard::TorchBatches;

namespace {

constexpr std::int64_t samples = 103;

// Rows of 2x3 floats that count up from 0, in batches of 10.
struct Counting {
  Counting() {
    xt::xarray<float> rows = xt::arange<float>(samples * 6);
    xt::dump_npy(path, rows.reshape({samples, 2, 3}));
  }
  ~Counting() { std::filesystem::remove(path); }

  Loader open(std::vector<Field> fields = {}) const {
    const auto shards = std::make_shared<fastshard::ShardSet>(fastshard::Source{.arrays = {{"", {path}}}});
    const auto data =
        std::make_shared<fastshard::Dataset>(shards, fastshard::DatasetOptions{.fields = std::move(fields)});
    return Loader(fastshard::Collection(data), {.batch_size = 10});
  }

  std::string path =
      std::filesystem::temp_directory_path() / ("fastshard-views-" + std::to_string(getpid()) + ".npy");
};

}  // namespace

static_assert(std::ranges::input_range<TorchBatches>);

TEST_CASE_METHOD(Counting, "Tensors are views of a batch, and outlive it and its loader") {
  std::vector<at::Tensor> kept;
  {
    const Loader loader = open();
    const auto batch = loader.read_epoch(0)->next().value_or(fastshard::Batch{});
    CHECK(fastshard::to_tensors(batch, loader.types())[0].data_ptr() == batch.buffers[0].get());
    for (const auto& tensors : TorchBatches(loader, 0)) kept.push_back(tensors[0].select(0, 0));
  }
  REQUIRE(kept.size() == 11);
  for (std::size_t step = 0; step < kept.size(); ++step) {
    CHECK(kept[step].sizes() == at::IntArrayRef{2, 3});
    CHECK(kept[step][1][2].item<float>() == step * 60 + 5);
  }
}

TEST_CASE_METHOD(Counting, "Tensors have their fields' types") {
  std::vector<Field> fields;
  for (const DType type : {DType::boolean, DType::int8, DType::int16, DType::int32, DType::int64,
                           DType::uint8, DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    fields.push_back({.dtype = type});
  }
  const Loader loader = open(fields);
  const auto tensors = *TorchBatches(loader, 0).begin();
  CHECK(tensors[0].scalar_type() == at::kBool);
  for (std::size_t field = 1; field < fields.size(); ++field) {
    CHECK(tensors[field].element_size() == size_of(fields[field].dtype.value_or(DType::complex128)));
    CHECK(tensors[field][9][1][2].item<double>() == 59);
  }
}

TEST_CASE_METHOD(Counting, "A pass can start at any step") {
  const Loader loader = open();
  const auto last = *TorchBatches(loader, 0, 10).begin();
  CHECK(last[0].size(0) == 3);
  CHECK(last[0][0][0][0].item<float>() == 600);
  CHECK((TorchBatches(loader, 0, 11).begin() == std::default_sentinel));
  CHECK_THROWS_WITH(TorchBatches(loader, 0, 12), ContainsSubstring("expected 0 to 11"));
}

TEST_CASE_METHOD(Counting, "xtensor views share a batch's memory and check its type") {
  const Loader loader = open({Field{}, Field{.info = fastshard::Info::index}});
  const auto stream = loader.read_epoch(0);
  auto batch = stream->next().value_or(fastshard::Batch{});
  const auto rows = fastshard::batch_view<float>(loader, batch);
  const auto row = fastshard::sample_view<float>(loader, batch, 7);
  CHECK(static_cast<const void*>(rows.data()) == batch.buffers[0].get());
  CHECK(fastshard::batch_view<std::int64_t>(loader, batch, 1)(4) == 4);
  CHECK(fastshard::sample_view<std::int64_t>(loader, batch, 4, 1)() == 4);
  CHECK_THROWS_WITH(fastshard::batch_view<std::int32_t>(loader, batch), ContainsSubstring("holds float32"));
  CHECK_THROWS_WITH(fastshard::sample_view<float>(loader, batch, 10), ContainsSubstring("batch of 10"));

  while (batch.size > 0)
    batch = stream->next().value_or(fastshard::Batch{});  // These would reuse the first buffer, were it free.
  CHECK(rows(9, 1, 2) == 59);
  CHECK(row.dimension() == 2);
  CHECK(row(1, 0) == 45);
}
