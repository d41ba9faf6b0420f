#include "fastshard/format/npz.hpp"

#include "checks.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chooses the name.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  fastshard::fuzz::check_parser(fastshard::parse_npz, {data, size});
  return 0;
}
