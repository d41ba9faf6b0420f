#include "fastshard/recipe/values.hpp"

#include <algorithm>
#include <cmath>

#include "fastshard/dataset/field_values.hpp"

namespace fastshard {
namespace {

using Kind = Values::Kind;

Values::Op& add_op(Values& values, Kind kind, DType to, DType working, std::vector<Scaling> channels = {{}},
                   ValueRules rules = {}) {
  return values.ops.emplace_back(
      Values::Op{kind, values.to(), to, working, std::move(channels), std::move(rules)});
}

DType real_for(DType from, DType to) {
  return needs_double(real_part(from)) || real_part(to) == DType::float64 || is_integral(to) ? DType::float64
                                                                                             : DType::float32;
}

bool is_plain(const std::vector<Scaling>& scaling) {
  return std::ranges::count(scaling, Scaling{}) == std::ssize(scaling);
}

void add_cast(Values& values, DType to, std::vector<Scaling> scaling = {{}}) {
  const DType from = values.to();
  if (std::ranges::any_of(scaling, &Scaling::saturates)) {
    for (Scaling& each : scaling) each.saturates = each.saturates || each.fill;
    add_op(values, Kind::negate, to, from, scaling);
  } else if (!is_plain(scaling) || (from != to && !(is_integral(from) && is_integral(to)))) {
    add_op(values, is_integral(to) ? Kind::saturate : Kind::normalise, to, real_for(from, to), scaling);
  } else if (from != to) {
    add_op(values, Kind::wrap, to, from);
  }
}

void add_transforms(Values& values, DType to, std::vector<Scaling> scaling, ValueRules rules) {
  const auto is_unscaled = [](const Scaling& each) {
    return each.mean == 0 && each.scale == 1 && !each.saturates;
  };
  const bool stays_whole =
      is_integral(values.to()) && is_integral(to) && std::ranges::all_of(scaling, is_unscaled);
  if (stays_whole || !rules.remap.empty()) {
    add_cast(values, values.to() == DType::uint64 ? DType::uint64 : DType::int64);
    add_op(values, Kind::map_labels, stays_whole ? DType::int64 : DType::float64, DType::int64, scaling,
           rules);
    if (stays_whole) return;
    rules.nodata.clear();
    for (Scaling& each : scaling) {
      if (each.fill) each.fill = remapped(rules, *each.fill);
    }
  }
  const DType real = real_for(values.to(), to);
  add_cast(values, real);
  add_op(values, Kind::transform, real, real, std::move(scaling), {.nodata = rules.nodata, .log = rules.log});
}

// Choosing labels keeps every value, the padding's too.
DType label_type(const FieldLayout& field) {
  if (!is_integral(field.stored) || (!is_integral(field.output) && field.rules.remap.empty()))
    return real_for(field.stored, DType::float32);
  if (field.stored == DType::uint64) return DType::uint64;
  const bool narrow = size_of(field.stored) < 4 || field.stored == DType::int32;
  return narrow && std::abs(field.pad.value) < 0x1p31 ? DType::int32 : DType::int64;
}

}  // namespace

Values values_of(DType from, DType to, std::vector<Scaling> scaling, ValueRules rules) {
  Values values{from};
  if (rules.round) add_op(values, Kind::round, DType::int32, from);
  if (from == DType::boolean) add_op(values, Kind::truth, size_of(to) == 1 ? to : from, from);
  if (!rules.nodata.empty() || !rules.remap.empty() || rules.log != Log::none ||
      std::ranges::any_of(scaling, &Scaling::clips))
    add_transforms(values, to, std::exchange(scaling, {{}}), rules);
  add_cast(values, to, std::move(scaling));
  if (values.ops.empty()) add_op(values, Kind::copy, to, from);
  values.ops.back().rules.nan_error = std::move(rules.nan_error);
  return values;
}

// A narrower float holds another number for nodata than the stack's type does, so its own becomes NaN.
Values member_values(const FieldLayout& stack, DType member) {
  ValueRules rules;
  for (const double value : stack.rules.nodata) {
    const std::optional<double> own = rounded_to(member, value);
    if (own && own != value) rules.nodata.push_back(*own);
  }
  return member == stack.stored ? Values{member} : values_of(member, stack.stored, {{}}, rules);
}

bool converts_alike(const FieldLayout& stack, DType member) {
  return member == stack.stored ||
         (stack.stored == DType::float32 && is_floating(stack.output) && stack.rules.nodata.empty() &&
          stack.pad.value == 0 &&
          std::ranges::all_of(stack.axes, [](const Axis& axis) { return axis.grid < 0; }));
}

DType padded_type_of(const FieldLayout& field) {
  const double value = field.pad.value;
  if (value != 0 && is_floating(field.stored) && size_of(field.stored) == 2) return DType::float32;
  if (holds(field.stored, value)) return field.stored;
  if (!is_integral(field.output) && field.rules.remap.empty()) return real_for(field.stored, field.output);
  return field.output == DType::uint64 && value > 0 ? DType::uint64 : DType::int64;
}

// Blending is in float32, and must not take nodata for a value.
Resampling resampling_of(const FieldLayout& field) {
  if (field.resample != Resample::linear)
    return {field.resample, {}, {}, values_of(label_type(field), field.output, field.scaling, field.rules)};
  std::vector<Scaling> scaling = field.scaling;
  ValueRules rules = field.rules;
  std::vector<float> fills;
  if (!rules.nodata.empty() ||
      std::ranges::any_of(scaling, [](const Scaling& each) { return each.fill.has_value(); })) {
    for (Scaling& each : scaling)
      fills.push_back(static_cast<float>(std::exchange(each.fill, {}).value_or(NAN)));
  }
  rules.nodata.clear();
  rules.round = is_integral(field.stored) && is_integral(field.output);
  return {field.resample, fills, field.rules.nodata, values_of(DType::float32, field.output, scaling, rules)};
}

}  // namespace fastshard
