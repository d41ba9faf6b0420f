#include "fastshard/recipe/varying_crop.hpp"

#include "fastshard/recipe/counted_picture.hpp"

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
    for (const Lead& other : all) {
      check_alike(scenes, *lead, other);
      if (other.axis != lead->axis && other.axis->on_grid.counts_crops()) leads_.push_back(other);
    }
  }
}

void VaryingCrop::check_alike(const Scenes& scenes, const Lead& first, const Lead& second) {
  if (first.field->array == second.field->array && *first.axis == *second.axis) return;
  if (first.field->array->name == second.field->array->name && *first.axis == *second.axis &&
      first.field->array->pictures && !first.field->array->pictures->is_measured())
    return;  // They differ only in mode.
  scenes.measure();
  for (std::int64_t scene = 0; scene < scenes.count(); ++scene) {
    const auto sized = [&](const Lead& of) {
      return of.axis->sized(of.axis->wholes_in(scenes, *of.field->array, scene));
    };
    const auto extent = [&](const Lead& of) { return sized(of).picture_extent; };
    const auto counted = [&](const Lead& of) {
      return CountedPicture(*of.axis, sized(of),
                            of.axis->random_crop ? of.axis->random_crop->ratio : of.axis->on_grid.ratio);
    };
    if (counted(first).goes_with(counted(second))) continue;
    refuse("One random crop serves all fields, but in sample ", scene, " (",
           scenes.describe(*first.field->array, scene), ") ", first.field->label, " has ", extent(first),
           " along ", first.axis->name, " and ", second.field->label, " has ", extent(second),
           ". Check that the files pair up, or use Field(augment=False). If they differ in resolution, say "
           "with Dataset(grid=) in whose pixels the crop counts.");
  }
}

void VaryingCrop::redraw(const Scenes& scenes, const DrawRule& rule, Draw& draw) const {
  PerRole slack{};
  PerRole padded = rule.padded;
  std::array<bool, roles> seen{};
  for (const auto& [field, axis] : leads_) {
    const int role = axis->role;
    const Axis::Sized own = axis->sized(axis->wholes_in(scenes, *field->array, draw.patch.scene));
    const RandomCrop crop = axis->random_crop.value_or(RandomCrop{.ratio = axis->on_grid.ratio});
    const std::int64_t whole = own.picture_extent + 2 * crop.pad;
    const bool any_window = rule.augment.resizes() && role != along_depth;
    const std::int64_t room = any_window ? 0 : crop.ratio.inverse().of(whole - own.extent) / crop.unit;
    if (!seen[role]) padded[role] = crop.ratio.inverse().of(whole);
    slack[role] = std::exchange(seen[role], true) ? std::min(slack[role], room) : room;
    draw.crop[role] = 0;
  }
  DrawRule::draw_crop(draw, slack);
  rule.draw_window(draw, padded);
}

}  // namespace fastshard
