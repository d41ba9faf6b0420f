#include "fastshard/recipe/varying_crop.hpp"

namespace fastshard {

VaryingCrop::VaryingCrop(const Scenes& scenes, std::span<FieldLayout* const> fields) {
  for (int role = 0; role < roles; ++role) {
    std::vector<Lead> all;
    for (const FieldLayout* field : fields) {
      const auto axis = std::ranges::find(field->axes, role, &Axis::role);
      if (axis != field->axes.end()) all.push_back({field, &*axis});
    }
    const auto lead = std::ranges::find_if(all, [](const Lead& each) {
      return each.axis->varying && each.axis->random_crop && !each.axis->resized_from;
    });
    if (lead == all.end()) continue;
    leads_.push_back(*lead);
    for (const Lead& other : all) check_alike(scenes, *lead, other);
  }
}

void VaryingCrop::check_alike(const Scenes& scenes, const Lead& first, const Lead& second) {
  if (first.field->array == second.field->array && *first.axis == *second.axis) return;
  if (first.field->array->name == second.field->array->name && *first.axis == *second.axis &&
      first.field->array->pictures && !first.field->array->pictures->is_measured())
    return;  // They differ only in mode.
  scenes.measure();
  for (std::int64_t scene = 0; scene < scenes.count(); ++scene) {
    const auto extent = [&](const Lead& of) {
      return of.axis->sized(of.axis->wholes_in(scenes, *of.field->array, scene)).picture_extent;
    };
    if (extent(first) == extent(second)) continue;
    refuse("One random crop serves all fields, but in sample ", scene, " (",
           scenes.describe(*first.field->array, scene), ") ", first.field->label, " has ", extent(first),
           " along ", first.axis->name, " and ", second.field->label, " has ", extent(second),
           ". Check that the files pair up, or use Field(augment=False).");
  }
}

void VaryingCrop::redraw(const Scenes& scenes, const DrawRule& rule, Draw& draw) const {
  PerRole slack{};
  PerRole padded = rule.padded;
  for (const auto& [field, axis] : leads_) {
    const Axis::Sized own = axis->sized(axis->wholes_in(scenes, *field->array, draw.patch.scene));
    padded[axis->role] = own.picture_extent + 2 * axis->pad();
    const bool any_window = rule.augment.resizes() && axis->role != along_depth;
    slack[axis->role] = any_window ? 0 : padded[axis->role] - own.extent;
  }
  DrawRule::draw_crop(draw, slack);
  rule.draw_window(draw, padded);
}

}  // namespace fastshard
