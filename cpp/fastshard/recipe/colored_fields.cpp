#include "fastshard/recipe/colored_fields.hpp"

#include <cmath>

namespace fastshard {
namespace {

bool is_rgb(const FieldLayout& field) {
  const Axis* const channels = field.find('C');
  return field.is_picture() && field.vectors.empty() && channels != nullptr && channels->extent == 3 &&
         !channels->moves() && channels->role < 0 && channels->grid < 0;
}

// Only bytes say so by their type: floats may end at 1 or at 255, and 16 bits often hold 12.
std::pair<double, double> black_and_white_of(const FieldLayout& field) {
  const Scaling& first = field.scaling[0];
  const auto is_alike = [&](const Scaling& each) { return each.low == first.low && each.high == first.high; };
  const bool alike = std::ranges::all_of(field.scaling, is_alike);
  if (alike && !first.clips() && field.stored == DType::uint8 && field.rules.log == Log::none &&
      field.rules.remap.empty())
    return {0, 255};
  if (!alike || !std::isnormal(static_cast<float>(first.high - first.low))) {
    refuse(field.label, ": Color must know which values are black and white, and only plain uint8 tells. ",
           "Give them with clip, the same for all channels, as in clip=(0, 1).");
  }
  return {first.low, first.high};
}

}  // namespace

void assign_color(const Augment& augment, std::span<FieldLayout* const> fields) {
  if (!augment.colors()) return;
  bool taken = false;
  for (FieldLayout* field : fields) {
    if (!field->jitter) continue;
    if (is_rgb(*field)) {
      field->black_and_white = black_and_white_of(*field);
      taken = true;
    } else if (!augment.jitters()) {
      refuse(field->label, " has jitter=True, and Color needs pictures of three channels; its axes '",
             field->axis_names(), "' have the shape ", field->type().shape,
             ". Check layout, or choose red, green and blue with channels.");
    }
  }
  if (!taken)
    refuse("augment has color, and no field takes it. Give pictures of three channels Field(jitter=True).");
}

}  // namespace fastshard
