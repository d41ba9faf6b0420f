// The kernel comparison without Catch2, which would have to be built for the emulated machine too.
#include <cstdio>

#include "../kernel_cases.hpp"
#include "../resample_cases.hpp"

int main() try {
  constexpr int cases = 400;
  int failed = 0;
  for (const fastshard::Kernels* kernels : fastshard::supported_kernels()) std::printf("%s\n", kernels->name);
  for (int seed = 0; seed < cases; ++seed) {
    std::string wrong = fastshard::testing::disagreements(seed);
    if (seed % 4 == 0) wrong += fastshard::testing::ResampleCase(seed).disagreements();
    if (seed % 16 == 0 && !fastshard::testing::values_agree(seed)) wrong += "values differ\n";
    std::fputs(wrong.c_str(), stdout);
    failed += wrong.empty() ? 0 : 1;
  }
  std::printf("%d passed, %d failed\n", cases - failed, failed);
  return failed == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
