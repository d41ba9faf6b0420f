#include "fastshard/dataset/field_values.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace fastshard {
namespace {

constexpr std::size_t max_nodata = 16;

// Of an integer type: its lowest value, and the one after its highest.
std::pair<double, double> limits_of(DType type) {
  const int bits = type == DType::boolean ? 1 : 8 * size_of(type) - (is_signed_integer(type) ? 1 : 0);
  const double limit = std::ldexp(1.0, bits);
  return {is_signed_integer(type) ? -limit : 0, limit};
}

void resolve_nodata(const Field& field, FieldLayout& layout) {
  if (field.nodata.size() > max_nodata)
    refuse(layout.label, ": nodata has ", field.nodata.size(), " values, and the limit is ", max_nodata, '.');
  for (const double given : field.nodata) {
    if (std::isnan(given)) continue;
    std::optional<double> value = given;
    if (is_floating(layout.stored)) {
      value = rounded_to(layout.stored, given);
    } else if (!holds(layout.stored, given) &&
               (size_of(layout.stored) < 8 || given != limits_of(layout.stored).second)) {
      value.reset();  // The exception is the highest 64-bit integer, which rounds up on its way here.
    }
    if (!value)
      refuse(layout.label, ": nodata ", given, " is no value of the stored type, ", name_of(layout.stored),
             ". Check the value, and the array.");
    if (layout.pad.value == given) layout.pad.value = *value;
    layout.rules.nodata.push_back(*value);
  }
}

std::vector<Scaling> scaling_of(const Field& field, const FieldLayout& layout) {
  const Axis* axis = layout.find('C');
  const std::size_t channels = axis != nullptr ? axis->extent : 1;
  const std::vector<double> fills = field.fill_nan.value_or(PerChannel{}).values;
  const Clip clip = field.clip.value_or(Clip{});
  std::size_t count = 1;
  for (const auto& [name, values] : {std::pair{"mean", &field.mean},
                                     {"std", &field.std},
                                     {"fill_nan", &fills},
                                     {"clip", &clip.low},
                                     {"clip", &clip.high}}) {
    if (values->size() > 1 && values->size() != channels) {
      refuse(layout.label, ": ", name, " has ", values->size(), " values for ", channels,
             " output channels. Give one number, or one per output channel; check layout too.");
    }
    count = std::max(count, values->size());
  }
  std::vector<Scaling> scaling(count);
  const double largest = layout.stored == DType::float64 ? DBL_MAX : FLT_MAX;
  const bool has_nan =
      is_floating(layout.stored) || !layout.rules.nodata.empty() || std::isnan(layout.pad.value);
  for (std::size_t i = 0; i < count; ++i) {
    const auto own = [&](const std::vector<double>& values, double otherwise) {
      return values.empty() ? otherwise : values[i % values.size()];
    };
    const double mean = own(field.mean, 0);
    const double spread = own(field.std, 1);
    if (!(std::abs(mean) <= largest))
      refuse(layout.label, ": mean must be finite, got ", mean, " for channel ", i, '.');
    if (!(spread > 0 && spread <= largest && 1 / spread <= largest)) {
      refuse(layout.label, ": std must be positive and finite, got ", spread, " for channel ", i,
             ". Use 1 for a constant channel.");
    }
    scaling[i] = {mean, 1 / spread, std::nullopt, false, own(clip.low, -INFINITY), own(clip.high, INFINITY)};
    if (has_nan && !std::isnan(own(fills, NAN))) scaling[i].fill = own(fills, NAN);
    if (!(scaling[i].low <= scaling[i].high)) {
      refuse(layout.label, ": clip must be numbers, low not above high; got ", scaling[i].low, " and ",
             scaling[i].high, " for channel ", i, '.');
    }
  }
  return scaling;
}

// Why an integer type cannot hold the result, or nothing if it can.
std::string obstacle_to(DType type, const Field& field, const FieldLayout& layout) {
  const std::string fractions =
      concat(" fractions, which dtype ", name_of(type), " would cut. Use a float type.");
  if (!field.mean.empty() || !field.std.empty()) return "mean and std give" + fractions;
  if (field.log != Log::none) return "log gives" + fractions;
  if (field.jitter) return "jitter gives" + fractions;
  for (const Scaling& each : layout.scaling) {
    if (!layout.rules.nodata.empty() && !(each.fill && holds(type, remapped(layout.rules, *each.fill))))
      return concat("nodata becomes NaN, or fill_nan, and dtype ", name_of(type),
                    " cannot hold that. Give a fill_nan that it can, or a float type.");
    const auto [lowest, beyond] = limits_of(type);
    const bool fits =
        (each.low <= lowest || holds(type, each.low)) && (each.high >= beyond - 1 || holds(type, each.high));
    if (!fits && is_integral(layout.stored))
      return concat("clip gives values that dtype ", name_of(type), " cannot hold. Use a float type.");
  }
  return {};
}

DType output_type(const Field& field, const FieldLayout& layout) {
  const bool widens = is_integral(layout.stored) && !obstacle_to(layout.stored, field, layout).empty();
  const DType output = field.dtype.value_or(widens ? DType::float32 : layout.stored);
  if (is_complex(layout.stored) != is_complex(output)) {
    refuse(layout.label, ": dtype cannot turn ", name_of(layout.stored), " into ", name_of(output),
           ". Convert between complex and real numbers after loading.");
  }
  if (!is_integral(output)) return output;
  if (const std::string obstacle = obstacle_to(output, field, layout); !obstacle.empty())
    refuse(layout.label, ": ", obstacle);
  for (const auto& [label, replacement] : field.remap) {
    if (!holds(output, static_cast<double>(replacement))) {
      refuse(layout.label, ": remap turns ", label, " into ", replacement, ", which ", name_of(output),
             " cannot hold. Give a dtype that can.");
    }
  }
  return output;
}

void check_combination(const Field& field, const FieldLayout& layout) {
  if (is_complex(layout.stored)) {
    if (!field.mean.empty() || !field.std.empty() || field.fill_nan)
      refuse(layout.label, ": mean, std and fill_nan need real numbers, not ", name_of(layout.stored), '.');
    if (!field.nodata.empty() || field.log != Log::none || field.clip || field.jitter)
      refuse(layout.label, ": nodata, log, clip and jitter need real numbers, not ", name_of(layout.stored),
             '.');
  }
  if (!field.remap.empty() && !is_integral(layout.stored))
    refuse(layout.label, ": remap is for integer labels, and the array holds ", name_of(layout.stored),
           ". Store the labels as integers.");
  if (!field.remap.empty() && field.resample == Resample::linear)
    refuse(
        layout.label,
        ": remap needs whole labels, and linear resampling blends them. Use resample='nearest' or 'vote'.");
  if (!field.vectors.empty() && (!field.remap.empty() || field.log == Log::natural || field.log == Log::db))
    refuse(layout.label,
           ": vectors change sign, which suits neither remap nor this log. Use log='signed', or a field of "
           "their own.");
  if (field.jitter && !field.augment)
    refuse(layout.label,
           ": jitter is augmentation, from which augment=False exempts it. Remove one of the two.");
}

// Most kernels treat all channels alike and change sign by way of a double, which is right only where no
// value wraps or loses digits.
bool needs_integer_vectors(DType from, DType to) {
  if (!is_signed_integer(from) || !is_integral(to) || to == DType::boolean) return false;
  return from == DType::int64 || !is_signed_integer(to) || size_of(to) < size_of(from);
}

void mark_components(FieldLayout& field) {
  const Axis& channels = *field.find('C');
  field.scaling.resize(channels.extent, Scaling(field.scaling[0]));
  for (std::int64_t i = 0; i < channels.extent; ++i) {
    field.scaling[i].saturates = std::ranges::any_of(field.vectors, [&](const VectorChannels& vector) {
      return channels.stored_index(i) == vector.y || channels.stored_index(i) == vector.x;
    });
  }
}

void check_padding(const FieldLayout& field) {
  const double value = field.pad.value;
  if (holds(field.stored, value)) return;
  if (!holds(field.output, remapped(field.rules, value))) {
    refuse(field.label, ": pad=", std::to_string(value), " fits neither the stored ", name_of(field.stored),
           " nor the output's ", name_of(field.output), ". Choose another, or a dtype that holds it.");
  }
  if (!field.rules.remap.empty() && !holds(DType::int64, value))
    refuse(field.label, ": with remap, pad must be a whole number, got ", value, '.');
}

}  // namespace

double remapped(const ValueRules& rules, double value) {
  // The highest int64 rounds up on its way here.
  if (value == 0x1p63 && rules.remap.contains(INT64_MAX))
    return static_cast<double>(rules.remap.at(INT64_MAX));
  const auto found =
      holds(DType::int64, value) ? rules.remap.find(static_cast<std::int64_t>(value)) : rules.remap.end();
  return found == rules.remap.end() ? value : static_cast<double>(found->second);
}

bool holds(DType type, double value) {
  if (!is_integral(type)) return true;
  return value == std::floor(value) && value >= limits_of(type).first && value < limits_of(type).second;
}

std::optional<double> rounded_to(DType type, double value) {
  if (!is_floating(type) || type == DType::float64 || std::isinf(value) || value == 0) return value;
  const bool half = type == DType::float16;
  const int digits = half ? 11 : (type == DType::bfloat16 ? 8 : 24);
  const int unit = std::max(std::ilogb(value), half ? -14 : -126) + 1 - digits;
  value = std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
  return std::abs(value) < (half ? 0x1p16 : 0x1p128) ? std::optional(value) : std::nullopt;
}

void resolve_values(const Field& field, FieldLayout& layout) {
  check_combination(field, layout);
  layout.rules = {.remap = field.remap, .log = field.log};
  resolve_nodata(field, layout);
  if (std::isnan(layout.pad.value) && field.fill_nan && field.fill_nan->values.size() == 1 &&
      is_integral(layout.stored))
    layout.pad.value = *field.fill_nan;
  layout.scaling = scaling_of(field, layout);
  layout.output = output_type(field, layout);
  if (is_integral(layout.output)) {
    layout.rules.nan_error =
        concat(layout.label, " met a NaN or a missing value, which dtype ", name_of(layout.output),
               " cannot hold. Say what is to stand for it with fill_nan, or use a float type.");
  }
  if (!layout.vectors.empty() && needs_integer_vectors(layout.stored, layout.output)) mark_components(layout);
  check_padding(layout);
  const bool scaled = !field.mean.empty() || !field.std.empty() || field.log != Log::none || field.jitter;
  const bool continuous =
      (is_floating(layout.stored) || scaled) && is_floating(layout.output) && field.remap.empty();
  // Fewer than three channels of a colour picture are more likely a mask.
  const Axis* const channels = layout.find('C');
  const bool is_photo = layout.array->pictures && layout.array->pictures->is_colour() &&
                        (channels == nullptr || channels->extent >= 3) && field.remap.empty() &&
                        (is_floating(layout.output) || layout.output == layout.stored);
  layout.resample = field.resample.value_or(
      continuous || is_photo || !field.vectors.empty() ? Resample::linear : Resample::nearest);
}

}  // namespace fastshard
