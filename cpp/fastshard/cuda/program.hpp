#pragma once

#include "fastshard/cuda/kernels/tasks.hpp"
#include "fastshard/kernels/kernels.hpp"
#include "fastshard/recipe/recipe.hpp"

namespace fastshard::cuda {

Type type_of(DType type);

// Values as the kernels read them.
struct Ops {
  Ops() = default;
  explicit Ops(const Values& values) : from(values.from), to(values.to()) { append(values); }
  void append(const Values& values);
  std::int64_t bytes() const { return std::ssize(words) * 8; }

  DType from = DType::uint8;
  DType to = DType::uint8;
  std::vector<Bits> words;  // Empty for a copy.
  int count = 0;
  bool by_channel = false;

 private:
  std::size_t last_ = 0;  // Where the last op starts.
};

// Why the GPU cannot follow a recipe, to go after the field's name. Empty if it can.
std::string reason_to_decline(const Recipe& recipe);

// What the GPU back end has made of a recipe that it does not decline. Immutable.
struct Program {
  struct Moving {
    std::vector<Axis> axes;
    Ops ops;
    int ops_before_blank;
  };

  Program(const Recipe& compiled, const Kernels& kernels);

  const Moving& moving(int orientation, bool overhangs) const {
    return *movings_[orientation][overhangs ? 1 : 0];
  }
  // Equal for recipes that take the kernels along the same paths.
  std::uint64_t signature() const;
  std::int64_t ops_bytes() const;

  const Recipe& recipe;
  std::vector<Ops> members;
  Ops resampled;
  Ops reordered;
  Bits pad = 0;    // In the padded type,
  Bits blank = 0;  // and this in the one that is made.

 private:
  std::array<std::array<std::shared_ptr<const Moving>, 2>, orientations> movings_;
};

// A number as an element of that type.
Bits bits_as(double value, DType type, const Kernels& kernels);

}  // namespace fastshard::cuda
