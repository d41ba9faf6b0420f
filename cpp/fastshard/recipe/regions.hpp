// From a pick and its draw to the boxes that its fields need. Whatever reads a sample asks this.
#pragma once

#include "fastshard/dataset/dataset.hpp"
#include "fastshard/recipe/geometry.hpp"

namespace fastshard {

class WarpFit;

// How the draw places a field along one stored axis: the patch, then the field's crop, then the random crop.
struct Motion {
  int axis;
  int cut;              // Its place in the patch's origin, or -1.
  int role;             // Its place in the draw's crop, or -1.
  std::int64_t start;   // Of the picture, in the patch.
  RandomCrop picture;   // Its extent, and the padding around it.
  std::int64_t extent;  // Of the output.

  // Where the output starts in the picture, and the picture in the scene.
  std::int64_t in_picture(const Draw& draw) const { return role >= 0 ? draw.crop[role] - picture.pad : 0; }
  std::int64_t in_scene(const Draw& draw) const { return start + (cut >= 0 ? draw.patch.origin[cut] : 0); }
  // The stored index that an output index shows; -1 for the constant outside.
  std::int64_t source(std::int64_t index, const Draw& draw, std::int64_t stored_extent,
                      Padding::Mode mode) const;
  bool operator==(const Motion&) const = default;
};

// A box that one or more fields read.
struct Input {
  Region region;
  std::vector<Motion> motions;  // In the order of a box's `moved`.
  Padding::Mode mode;
  std::optional<Geometry> geometry =
      {};  // For fields that are resampled. Its axes follow the motions in `moved`.
  std::optional<bool> only_if_warped = {};    // Or, if false, only if not.
  std::optional<StepRange> drawn_steps = {};  // The region has the lowest.
  bool is_static = false;
  // For a stack, which no store serves: the inputs that its channels are copied from, in order.
  struct Member {
    std::size_t input;
    int channel_axis;  // Or -1.
  };
  std::vector<Member> members = {};
  bool is_member = false;  // Then it must hold just what the stack needs, and no field shares it.

  // Returns whether the fields reach outside the picture or the scene, and must be padded.
  bool place(const Draw& draw, std::int64_t row, Box& box) const {
    const RowPlace found = RowPlace::of(*region.array, row);
    box.region = &region;
    box.segment = found.segment;
    box.row = found.row;
    return region.moves && place_moving(draw, box);
  }

 private:
  bool place_moving(const Draw& draw, Box& box) const;
};

// What one dataset's samples need under one augmentation.
class Regions {
 public:
  Regions(const Dataset& dataset, const Augment& augment);

  Draw draw(const Pick& pick, std::uint64_t epoch_key) const {
    Draw draw = rule_(pick, epoch_key);
    if (has_amounts_) note_amounts(draw, pick, epoch_key);
    return draw;
  }
  bool is_random() const { return rule_.random; }
  const std::vector<Input>& inputs() const { return inputs_; }
  // Calls visit(input's number, box, whether it must be padded) for each input that the draw needs.
  template <class Visit>
  void for_each_box(const Draw& draw, const Visit& visit) const {
    const std::int64_t row = scenes_.first_row(draw.patch.scene);
    Box box;
    for (std::size_t input = 0; input < inputs_.size(); ++input) {
      if (inputs_[input].only_if_warped == !draw.warped) continue;
      const bool overhangs = inputs_[input].place(draw, row, box);
      visit(input, box, overhangs);
    }
  }

  // For each of the dataset's outputs that holds stored data, or each fragment of a stacked one.
  struct FieldInput {
    std::size_t output;
    std::size_t input;
    FieldLayout layout;                            // With the augmentation's roles and crop.
    std::optional<std::size_t> warped_input = {};  // Takes the place of `input` in samples that draw a warp.
    std::int64_t offset = 0;                       // Of its bytes in the output.
  };
  const std::vector<FieldInput>& fields() const { return fields_; }
  // One of a field's inputs. Those of stacks are numbered apart from the others.
  const Input& input(const FieldInput& field, std::size_t number) const {
    return (field.layout.stack != nullptr ? stack_inputs_ : inputs_)[number];
  }
  const std::vector<TensorType>& types() const { return types_; }  // For each output.

 private:
  void add_field(std::size_t output, const FieldLayout& layout, std::int64_t offset);
  std::size_t add_input(const FieldLayout& field, bool resampled, std::optional<bool> only_if_warped);
  std::size_t add_stack_input(const FieldLayout& field, Input own);
  void note_amounts(Draw& draw, const Pick& pick, std::uint64_t epoch_key) const;

  const Scenes& scenes_;
  DrawRule rule_;
  bool has_amounts_ = rule_.augment.warps() || rule_.augment.jitters();
  std::shared_ptr<const WarpFit> fit_;  // Null unless warps meet Focus or Avoid.
  std::vector<Input> inputs_;
  std::multimap<const Array*, std::size_t> shareable_;  // Those of them that belong to no stack.
  std::vector<Input> stack_inputs_;
  std::vector<FieldInput> fields_;
  std::vector<TensorType> types_;
};

}  // namespace fastshard
