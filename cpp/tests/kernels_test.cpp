#include <catch2/catch_test_macros.hpp>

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

// The bits of `layouts` say whether the output, and the stored row, have their channels last.
bool is_ever_scalar(DType type, std::int64_t channels, std::int64_t side, int layouts,
                    const Kernels& kernels) {
  Array array;
  array.dtype = type;
  array.row_shape = layouts < 2 ? Shape{channels, side, side} : Shape{side, side, channels};
  Field field{.mean = std::vector<double>(channels), .to_layout = layouts % 2 == 0 ? "CHW" : "HWC"};
  field.mean[0] = 1;
  for (int orientation = 0; orientation < flip_z; ++orientation) {
    if (testing::passes_for(field, array, layouts < 2 ? "CHW" : "HWC", orientation, kernels).scalar())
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
