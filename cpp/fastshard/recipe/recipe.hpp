// What is to be done to make one field, or one fragment of a stacked one, in samples of one kind of draw.
// It is plain data, and its steps stand in their order.
#pragma once

#include "fastshard/recipe/axis_map.hpp"
#include "fastshard/recipe/values.hpp"

namespace fastshard {

struct Recipe {
  struct Member {
    std::size_t input;
    int channel_axis;  // In that input, or -1 if it is one channel.
    Values values;     // To the stack's type.
  };
  // The array that jitter changes: `channels` of `planes` of `size`, in float32.
  struct Jittering {
    std::int64_t channels = 1;
    std::int64_t planes = 1;
    Triple size{1, 1, 1};
    bool filters = false;  // Whether it may blur or coarsen.
  };
  // The array that colour changes: 3 channels of `frames` of `pixels`, in float32 from 0 to 1. It is then
  // normalised: out = (in - mean) * scale.
  struct Coloring {
    std::int64_t frames = 1;
    std::int64_t pixels = 1;
    std::array<float, 3> mean{};
    std::array<float, 3> scale{};
  };
  struct Reordering {
    std::vector<StridedAxis> axes;  // The output's, in the array that the earlier steps made.
    Values values;
  };
  struct Moving {
    std::vector<Axis> axes;
    Values values;
  };
  // A component of a resampled vector is a sum of two stored channels.
  struct Terms {
    float own = 1;
    float partner = 0;
    std::int64_t partner_channel = -1;
  };

  std::size_t output = 0;
  std::int64_t offset = 0;  // Of its bytes in a sample's output.

  // 1. Read a box of an input, or stack those of the `members` along an axis.
  std::size_t input = 0;  // Among the inputs, or else among the stacks.
  const Region* region = nullptr;
  std::vector<Member> members = {};
  int stack_axis = -1;
  DType stored = DType::uint8;

  // 2. If the box overhangs and is not resampled, cast it and pad it.
  bool may_overhang = false;
  DType padded = DType::uint8;
  Padding pad = {};

  // 3. Move or resample its elements into a dense array with these axes, and change their values.
  std::vector<Axis> axes = {};
  DType made = DType::uint8;
  std::uint16_t orientations = 1;  // A bit for each that it can meet.
  std::vector<VectorChannels> vectors = {};
  std::vector<Scaling> scaling = {};
  ValueRules rules = {};
  std::optional<Resampling> resampling = {};
  int orientation_in(const Draw& draw) const { return orientations == 1 ? upright : draw.orientation; }
  // Without resampling. A vector's component may read its partner, and change sign.
  Moving moving(int orientation, bool overhangs) const;
  // With it, for an entry of the axis C.
  Terms terms(std::int64_t channel, const Mapping& mapping) const;

  // 4. Colour and jitter that array, or replace each of its tokens by its position since the last such token.
  std::optional<Coloring> color = {};
  std::optional<Jittering> jitter = {};
  std::optional<std::int64_t> positions_after = {};
  // With `pad.blank`, overwrite what shows nothing of the scene with this.
  double blank = 0;

  // 5. Unless it is the output, give it the output's order and type.
  std::optional<Reordering> reordering = {};

  // Set if the output's shape, or its mean and std, differ from sample to sample. The above is then for the
  // largest.
  std::shared_ptr<const FieldLayout> varying = {};
  Recipe sized(const Draw& draw, const Box& box) const;
  // If `varying` has `figures`: with the mean and std of the box's file. `sized` has them too.
  Recipe with_figures_of(const Box& box) const;

  bool ends_after_moving() const { return !color && !jitter && !positions_after && !reordering; }
};

std::int64_t elements_of(const std::vector<Axis>& axes);
// The tokens that a field's positions depend on, from the window's start to its last step. Or else the field.
FieldLayout read_for(FieldLayout field);
// Chooses the steps after the first. `jitter` is null for a recipe without it.
Recipe with_steps(Recipe recipe, const FieldLayout& field, bool resampled, const Jitter* jitter,
                  bool colored);

}  // namespace fastshard
