#include "fastshard/kernels/dispatch.hpp"

#include <cstdlib>

#include "fastshard/base/errors.hpp"

namespace fastshard {

// Each is target.cpp, compiled with other flags.
extern const Kernels baseline_kernels, avx2_kernels, avx512_kernels, neon_kernels;

void refuse_nan(const char* message) { refuse(message); }

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> found;
#if defined(__x86_64__)
  const bool avx2 = __builtin_cpu_supports("avx2") != 0;  // Every such CPU has F16C too.
  if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    found.push_back(&avx512_kernels);
  }
  if (avx2) found.push_back(&avx2_kernels);
#elif defined(__aarch64__)
  found.push_back(&neon_kernels);
#endif
  found.push_back(&baseline_kernels);
  return found;
}

const Kernels& select_kernels() {
  const std::vector<const Kernels*> supported = supported_kernels();
  const char* wanted = std::getenv("FASTSHARD_ISA");
  if (wanted == nullptr || *wanted == '\0') return *supported.front();
  std::string names;
  for (const Kernels* kernels : supported) {
    if (std::string_view(wanted) == kernels->name) return *kernels;
    names += concat(names.empty() ? "" : ", ", kernels->name);
  }
  refuse("FASTSHARD_ISA is '", wanted, "', but this CPU runs: ", names, ". Choose one, or unset it.");
}

}  // namespace fastshard
