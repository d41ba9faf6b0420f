// The space in which a sample's fields turn together, whatever their resolutions. Its pixels are those
// that the first augmented field's array stores.
#pragma once

#include "fastshard/dataset/augment.hpp"
#include "fastshard/dataset/field_layout.hpp"
#include "fastshard/dataset/scenes.hpp"
#include "fastshard/recipe/mapping.hpp"

namespace fastshard {

class Space {
 public:
  // Under a rotation, gives the augmented fields their `space`, and their axes their `coarseness`.
  static void share(const Scenes& scenes, const Augment& augment, std::span<FieldLayout* const> fields);

  // Of its pixels, as the first of the scene's arrays that says so has it.
  Lengths spacing(std::int64_t scene) const;
  // The largest ratio of the spacing along one axis to that along another, in any scene.
  double stretch(int axis, int along) const { return stretch_[axis][along]; }
  bool varies() const { return resized_.has_value(); }  // Then `stretch` is only that of the largest sample.

 private:
  // An array with a spacing in some file.
  struct Source {
    const Array* array;
    std::array<int, 3> stored;
    Lengths coarseness;
  };

  Space(const Scenes& scenes, int first_axis, std::span<FieldLayout* const> fields);
  void add_sources(const FieldLayout& field);
  std::optional<Lengths> declared(const Source& source, const Segment& segment) const;
  void note_stretch(const Lengths& spacing);

  const Scenes& scenes_;
  int first_axis_;  // Among z, y and x, of those that turn.
  std::vector<Source> sources_;
  Lengths undeclared_{1, 1, 1};
  std::optional<FieldLayout>
      resized_;  // In place of that, a field whose pixels are square once it is resized.
  Matrix stretch_{};
};

}  // namespace fastshard
