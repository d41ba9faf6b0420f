#include <catch2/catch_test_macros.hpp>
#include <numeric>

#include "fastshard/sampling/random.hpp"
#include "kernel_cases.hpp"

namespace fastshard {
namespace {

TEST_CASE("Kernels agree with xtensor for odd, non-square and unaligned rows") {
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    const std::string wrong = testing::disagreements(seed);
    INFO(wrong);
    REQUIRE(wrong.empty());
  }
}

TEST_CASE("Every instruction set permutes many values as it would each alone") {
  for (const Kernels* kernels : supported_kernels()) {
    for (const std::int64_t size : {1L, 2L, 33L, 1025L, 4097L, (1L << 40) + 1}) {
      const Permutation permutation(size, 7);
      std::vector<std::int64_t> values(std::min<std::int64_t>(size, 1100));
      std::iota(values.begin(), values.end(), size - std::ssize(values));
      std::vector<std::int64_t> expected(values.size());
      std::ranges::transform(values, expected.begin(), permutation);
      permutation.apply(values.data(), std::ssize(values), kernels->scramble);
      CAPTURE(kernels->name, size);
      REQUIRE(values == expected);
    }
  }
}

TEST_CASE("Rows of every short length are collected without touching their neighbours") {
  constexpr std::int64_t rows = 3;
  for (const Kernels* kernels : supported_kernels()) {
    for (std::int64_t bytes = 1; bytes < 200; ++bytes) {
      std::vector<std::uint8_t> stored(rows * bytes);
      std::iota(stored.begin(), stored.end(), 1);
      const auto* data = reinterpret_cast<const std::byte*>(stored.data());
      const std::array<const std::byte*, rows + 1> sources{data + 2 * bytes, data, data + bytes, nullptr};
      std::vector<std::uint8_t> collected(rows * bytes);
      kernels->collect({sources.data(), 0, rows, bytes, reinterpret_cast<std::byte*>(collected.data()), 1});
      std::ranges::rotate(stored, stored.begin() + 2 * bytes);
      CAPTURE(kernels->name, bytes);
      REQUIRE(collected == stored);
    }
  }
}

// The bits of `layouts` say whether the output, and the stored row, have their channels last.
bool is_ever_scalar(DType type, std::int64_t channels, std::int64_t side, int layouts,
                    const Kernels& kernels) {
  Array array;
  array.dtype = type;
  array.row_shape = layouts < 2 ? Shape{channels, side, side} : Shape{side, side, channels};
  Field field{.mean = std::vector<double>(channels), .to_layout = layouts % 2 == 0 ? "CHW" : "HWC"};
  field.mean[0] = 1;
  for (int orientation = 0; orientation < flip_z; ++orientation) {
    if (testing::sweeps_for(field, array, layouts < 2 ? "CHW" : "HWC", orientation, kernels).scalar())
      return true;
  }
  return false;
}

TEST_CASE("Common layouts never fall back to scalar code", "[planning]") {
  const Kernels& kernels = *supported_kernels().front();
  if (kernels.shuffle == nullptr) SKIP("This CPU has no byte shuffle.");
  for (const DType type : {DType::uint8, DType::int16, DType::float32, DType::float64}) {
    for (const std::int64_t channels : {1, 3, 4, 5, 13}) {
      for (const std::int64_t side : {28, 63, 97, 224}) {
        for (int layouts = 0; layouts < 4; ++layouts) {
          CAPTURE(name_of(type), channels, side, layouts);
          CHECK_FALSE(is_ever_scalar(type, channels, side, layouts, kernels));
        }
      }
    }
  }
}

}  // namespace
}  // namespace fastshard
