#include "fastshard/recipe/view_rule.hpp"

#include "fastshard/recipe/augmented_layout.hpp"
#include "fastshard/recipe/colored_fields.hpp"
#include "fastshard/recipe/log_padding.hpp"
#include "fastshard/recipe/space.hpp"
#include "fastshard/recipe/warp_fit.hpp"

namespace fastshard {
namespace {

using ViewFields = std::vector<FieldLayout*>;

std::size_t count_views(const Augment& augment, std::span<const Output> outputs) {
  std::size_t views = 1;
  for (const Output& output : outputs)
    views = std::max<std::size_t>(views, output.layout ? output.layout->view + 1 : 0);
  if (augment.views.empty()) return views;
  const auto has_views = [](const Augment& each) { return !each.views.empty(); };
  if (augment.has_options() || std::ranges::any_of(augment.views, has_views))
    refuse("An Augment has either options, or views that have options. Move them there.");
  if (augment.views.size() != views) {
    refuse("augment lists ", augment.views.size(), " views, and the fields have ", views,
           ". Give one entry for each view from 0 to ", views - 1, ", or check the fields' view.");
  }
  return views;
}

ViewRule rule_for(const Dataset& dataset, Augment augment, const ViewFields& fields) {
  const PerRole slack = apply_augment(augment, fields);
  if (std::ranges::none_of(fields, &FieldLayout::is_augmented))
    augment = {.color = augment.color, .jitter = augment.jitter};
  ViewRule view{
      {.augment = augment, .slack = slack, .cutter = dataset.cutter(), .fixed = dataset.options().fixed}};
  Space::share(dataset.scenes(), augment, fields);
  for (const FieldLayout* field : fields) {
    check_log_padding(*field, augment, dataset.cutter());
    for (const Axis& axis : field->axes) {
      if (axis.role >= 0)
        view.rule.padded[axis.role] =
            axis.random_crop.value_or(RandomCrop{}).ratio.inverse().of(axis.padded_extent());
    }
  }
  view.fit = WarpFit::find(dataset.scenes(), view.rule, fields);
  view.crop = VaryingCrop(dataset.scenes(), fields);
  return view;
}

}  // namespace

void ViewRule::fit_warp(Draw& draw) const { draw = (*fit)(draw); }

std::vector<ViewRule> view_rules(const Dataset& dataset, const Augment& augment, std::span<Output> outputs) {
  const std::size_t views = count_views(augment, outputs);
  const std::span<const Augment> each = augment.each();
  std::vector<ViewFields> by_view(augment.any() ? views : 1);
  std::vector<ViewFields> by_augment(each.size());
  for (Output& output : outputs) {
    if (!output.layout) continue;
    const std::size_t number = output.layout->view % each.size();
    if (output.blended && each[number].warps()) output.layout = output.blended;
    if (by_view.size() == 1) output.layout->view = 0;
    by_view[output.layout->view].push_back(&*output.layout);
    by_augment[number].push_back(&*output.layout);
  }
  for (std::size_t number = 0; number < each.size(); ++number) {
    if (each.size() > 1 && by_augment[number].empty() && each[number].any())
      refuse("augment has an entry for view ", number, ", and no field is in it. Check the fields' view.");
    assign_augment(each[number], by_augment[number]);
    assign_color(each[number], by_augment[number]);
  }
  std::vector<ViewRule> rules;
  rules.reserve(by_view.size());
  for (const ViewFields& fields : by_view)
    rules.push_back(rule_for(dataset, each[rules.size() % each.size()], fields));
  return rules;
}

}  // namespace fastshard
