#pragma once

#include "fastshard/cpu/conversion.hpp"
#include "fastshard/recipe/backend.hpp"

namespace fastshard {

// A number as an element of that type.
std::array<std::byte, 16> element_of(double value, DType type, const Kernels& kernels);

// Overwrites the elements of a recipe's array that show nothing of the scene, as `pad="blank"` asks.
class Blanker {
 public:
  Blanker(const Recipe& recipe, const Kernels& kernels)
      : recipe_(recipe),
        size_(size_of(recipe.made)),
        blank_(element_of(recipe.blank, recipe.made, kernels)) {}

  // It owns nothing meanwhile.
  void run(const Job& job, std::byte* made) const { run(job, 0, elements_of(recipe_.axes), made); }

 private:
  void run(const Job& job, std::size_t axis, std::int64_t elements, std::byte* made) const;
  void run_grid(const Placed& placed, std::byte* made) const;

  const Recipe& recipe_;
  std::int64_t size_;
  std::array<std::byte, 16> blank_;
};

}  // namespace fastshard
