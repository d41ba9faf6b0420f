#include "fastshard/base/dtype.hpp"

#include <array>

namespace fastshard {
namespace {

struct Traits {
  std::string_view name;
  int size;
};

constexpr std::array<Traits, 15> traits{{{"bool", 1},
                                         {"int8", 1},
                                         {"int16", 2},
                                         {"int32", 4},
                                         {"int64", 8},
                                         {"uint8", 1},
                                         {"uint16", 2},
                                         {"uint32", 4},
                                         {"uint64", 8},
                                         {"float16", 2},
                                         {"bfloat16", 2},
                                         {"float32", 4},
                                         {"float64", 8},
                                         {"complex64", 8},
                                         {"complex128", 16}}};

}  // namespace

std::string_view name_of(DType type) { return traits[static_cast<std::size_t>(type)].name; }

int size_of(DType type) { return traits[static_cast<std::size_t>(type)].size; }

std::optional<DType> dtype_named(std::string_view name) {
  for (std::size_t i = 0; i < traits.size(); ++i) {
    if (traits[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace fastshard
