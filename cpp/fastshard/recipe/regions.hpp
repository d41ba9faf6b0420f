// From a pick and its draw to the boxes that its fields need, and to their recipes. Whatever reads a sample
// asks this.
#pragma once

#include "fastshard/dataset/dataset.hpp"
#include "fastshard/recipe/geometry.hpp"
#include "fastshard/recipe/recipe.hpp"
#include "fastshard/recipe/view_rule.hpp"

namespace fastshard {

// A box that one or more fields of a view read. Or a *cover*: a box around those of several inputs, its
// parts, which is read in their place.
struct Input {
  // The extent within which a sample's boxes lie along an axis, whatever they draw.
  struct Reach {
    std::int64_t most;
    std::int64_t typical;
  };

  Region region;
  std::vector<Axis> motions;  // Those that a patch or a random crop places, in the order of a box's `moved`.
  Padding::Mode mode;
  std::optional<Geometry> geometry;  // If its fields are resampled. Its axes follow the motions in `moved`.
  std::optional<StepRange> drawn_steps;  // The region has the lowest.
  bool is_static;
  bool for_unwarped = true;  // Which draws need it.
  bool for_warped = true;
  bool is_member = false;    // Of a stack. Then it holds just what that needs, and no field shares it.
  bool by_sequence = false;  // Its rows follow from the draw's `start`, and not from the scene's first row.
  const Boundaries* boundaries = nullptr;  // Null if its array has a row for each sequence.
  bool slides = false;
  bool may_be_empty = false;
  int view = 0;
  std::vector<Reach> reach = {};
  bool is_covered = false;
  std::vector<std::size_t> parts = {};  // Of a cover, which serves no draw by itself.

  bool serves(const Draw& draw) const { return draw.warped ? for_warped : for_unwarped; }
  // Returns whether the fields reach outside the picture or the scene, and must be padded.
  bool place(const Draw& draw, std::int64_t row, Box& box) const {
    if (by_sequence) return place_in_sequence(draw, box);
    const RowPlace found = RowPlace::of(*region.array, row);
    box.region = &region;
    box.segment = found.segment;
    box.row = found.row;
    box.rows = Box::endless;
    return region.moves && place_moving(draw, box);
  }

  bool is_empty(const Box& box) const { return may_be_empty && box.bytes() == 0; }
  // With the extents of a typical sample.
  Region typical() const;

 private:
  bool place_in_sequence(const Draw& draw, Box& box) const;
  bool place_moving(const Draw& draw, Box& box) const;
};

// What one dataset's samples need under one augmentation.
class Regions {
 public:
  // Unless it is for `single_samples`, the types have the true largest extents, by which batches are sized.
  Regions(const Dataset& dataset, const Augment& augment, bool single_samples = false);

  // That of view 0, from which the others follow.
  Draw draw(const Pick& pick, std::uint64_t epoch_key) const {
    Draw draw = views_[0].rule(pick, epoch_key);
    if (follows_scene_) draw.start = scenes_.start(draw.patch.scene);
    views_[0].fit_to_scene(scenes_, draw);
    return draw;
  }
  Draw draw(const Draw& first, int view) const;
  int views() const { return static_cast<int>(views_.size()); }  // 1 without augmentation.
  // Whether one draw places all inputs, and each is read by itself.
  bool is_simple() const { return is_simple_; }
  const Augment& augment() const { return augment_; }
  bool is_random() const { return views_[0].rule.random; }
  std::int64_t first_row(const Draw& draw) const { return scenes_.first_row(draw.patch.scene); }
  const std::vector<Input>& inputs() const { return inputs_; }
  // Calls visit(input's number, box, whether it must be padded) for each box that the sample's stores are
  // asked for, in all views.
  template <class Visit>
  void for_each_box(const Draw& draw, const Visit& visit) const {
    if (!is_simple_) {
      for (const Read& read : reads(draw)) visit(read.input, read.box, read.overhangs);
      return;
    }
    const std::int64_t row = first_row(draw);
    Box box;
    for (std::size_t input = 0; input < inputs_.size(); ++input) {
      if (!inputs_[input].serves(draw)) continue;
      const bool overhangs = inputs_[input].place(draw, row, box);
      if (!inputs_[input].is_empty(box)) visit(input, box, overhangs);
    }
  }

  // The outputs that hold stored data, or their fragments, with the augmentation's roles and crop.
  const std::vector<FieldLayout>& fragments() const { return fragments_; }
  const std::vector<Recipe>& recipes() const { return recipes_; }
  // For each fragment, the number of the recipe that draws of this kind follow.
  const std::vector<std::size_t>& chosen(int kind) const { return chosen_[kind]; }
  const Input& input_of(const Recipe& recipe) const {
    return (recipe.members.empty() ? inputs_ : stacks_)[recipe.input];
  }
  // These three for each output.
  const std::vector<Output>& outputs() const { return outputs_; }
  const std::vector<OutputShape>& shapes() const { return shapes_; }
  const std::vector<TensorType>& types() const { return types_; }

 private:
  struct Read {
    std::size_t input;
    Box box;
    bool overhangs;
  };

  std::vector<Read> reads(const Draw& first) const;
  Input input_for(const FieldLayout& field, bool resampled) const;
  void finish(Input& input) const;
  void add_fragment(const Recipe& placed, const FieldLayout& field);
  std::array<std::size_t, Draw::kinds / 2> add_recipes(const Recipe& recipe, const FieldLayout& field,
                                                       bool resampled, const Jitter* jitter);
  std::size_t add_input(Input own);
  void add_members(const FieldLayout& field, const Input& stack, Recipe& recipe);

  const Scenes& scenes_;
  Augment augment_;
  std::vector<ViewRule> views_;
  std::vector<Input> inputs_;
  std::multimap<const Array*, std::size_t> shareable_;  // Those of them that belong to no stack.
  std::vector<Input> stacks_;                           // No store serves these.
  std::vector<FieldLayout> fragments_;
  std::vector<Recipe> recipes_;
  std::array<std::vector<std::size_t>, Draw::kinds> chosen_;
  std::vector<Output> outputs_;
  std::vector<OutputShape> shapes_;
  std::vector<TensorType> types_;
  bool follows_scene_ = false;
  bool is_simple_ = true;
};

}  // namespace fastshard
