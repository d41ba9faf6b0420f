#include <catch2/catch_test_macros.hpp>

#include "resample_cases.hpp"

namespace fastshard {
namespace {

TEST_CASE("Warps and resizes agree with a plain implementation, and read only what they say") {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    REQUIRE(testing::ResampleCase(seed).disagreements().empty());
  }
}

TEST_CASE("Logarithms and jitter give the same bits with every instruction set") {
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    CAPTURE(seed);
    REQUIRE(testing::values_agree(seed));
  }
}

}  // namespace
}  // namespace fastshard
