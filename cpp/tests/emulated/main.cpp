// The kernel comparison without Catch2, which would have to be built for the emulated machine too.
#include <cstdio>

#include "../kernel_cases.hpp"

int main() try {
  constexpr int cases = 400;
  int failed = 0;
  for (const fastshard::Kernels* kernels : fastshard::supported_kernels()) std::printf("%s\n", kernels->name);
  for (int seed = 0; seed < cases; ++seed) {
    const std::string wrong = fastshard::testing::disagreements(seed);
    std::fputs(wrong.c_str(), stdout);
    failed += wrong.empty() ? 0 : 1;
  }
  std::printf("%d passed, %d failed\n", cases - failed, failed);
  return failed == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
