#include "fastshard/cuda/program.hpp"

#include <cmath>
#include <cstring>

#include "fastshard/cpu/blanker.hpp"
#include "fastshard/cuda/kernels/numbers.hpp"

namespace fastshard::cuda {
namespace {

using Kind = Values::Kind;

static_assert(static_cast<int>(Log::symmetric) == static_cast<int>(Op::Log::symmetric) &&
              static_cast<int>(Log::db) == static_cast<int>(Op::Log::db));

Op::Kind kind_of(Kind kind) {
  if (kind == Kind::truth || kind == Kind::wrap) return Op::Kind::wrap;
  if (kind == Kind::round) return Op::Kind::round;
  if (kind == Kind::negate) return Op::Kind::negate;
  if (kind == Kind::saturate) return Op::Kind::saturate;
  return kind == Kind::map_labels ? Op::Kind::map_labels : Op::Kind::scale;
}

Bits working_bits(const Values::Op& op, double value) {
  if (op.kind == Kind::map_labels) return saturated(value, type_of(DType::int64));
  return op.working == DType::float32 ? bits_of(static_cast<float>(value)) : bits_of(value);
}

Op::Channel channel_for(const Values::Op& op, const Scaling& own) {
  if (op.kind == Kind::negate) return {0, own.scale < 0 ? ~Bits{0} : 1, 0, own.saturates ? 1U : 0U, 0};
  const auto number = [&](double value) { return working_bits(op, value); };
  return {number(own.mean), number(own.scale), number(own.fill.value_or(NAN)), number(own.low),
          number(own.high)};
}

template <class T>
void append_to(std::vector<Bits>& words, const T& value) {
  words.resize(words.size() + sizeof value / sizeof(Bits));
  std::memcpy(words.data() + words.size() - sizeof value / sizeof(Bits), &value, sizeof value);
}

// The host raises an error where a NaN is to become an integer, and a kernel cannot.
bool may_refuse_nan(const Values& values, bool has_nan) {
  for (const Values::Op& op : values.ops) {
    has_nan = (has_nan && !is_integral(op.from)) || !op.rules.nodata.empty();
    if (op.kind == Kind::map_labels) continue;
    const bool fills = std::ranges::all_of(
        op.channels, [](const Scaling& each) { return !std::isnan(each.fill.value_or(NAN)); });
    if (op.kind == Kind::saturate && has_nan && !fills && !op.rules.nan_error.empty()) return true;
    has_nan = has_nan && !fills;
  }
  return false;
}

}  // namespace

Type type_of(DType type) {
  const auto size = static_cast<std::uint8_t>(size_of(type));
  if (type == DType::boolean) return {Family::boolean, size};
  if (is_integral(type))
    return {is_signed_integer(type) ? Family::signed_whole : Family::unsigned_whole, size};
  return {type == DType::bfloat16 ? Family::brain : Family::real, size};
}

Bits bits_as(double value, DType type, const Kernels& kernels) {
  Bits bits = 0;
  std::memcpy(&bits, element_of(value, type, kernels).data(), sizeof bits);
  return bits;
}

void Ops::append(const Values& values) {
  to = values.to();
  for (const Values::Op& op : values.ops) {
    if (op.kind == Kind::copy) continue;
    const bool alike = std::ranges::count(op.channels, op.channels[0]) == std::ssize(op.channels);
    const std::span channels = std::span(op.channels).first(alike ? 1 : op.channels.size());
    const std::size_t remaps = op.kind == Kind::map_labels ? op.rules.remap.size() : 0;
    if (count++ > 0) std::memset(reinterpret_cast<char*>(&words[last_]) + offsetof(Op, is_last), 0, 1);
    last_ = words.size();
    by_channel = by_channel || !alike;
    append_to(words,
              Op{kind_of(op.kind), type_of(op.from), type_of(op.to), static_cast<Op::Log>(op.rules.log),
                 op.working != DType::float32, true, static_cast<std::uint32_t>(channels.size()),
                 static_cast<std::uint32_t>(op.rules.nodata.size()), static_cast<std::uint32_t>(remaps)});
    for (const Scaling& channel : channels) append_to(words, channel_for(op, channel));
    for (const double nodata : op.rules.nodata)
      words.push_back(op.kind == Kind::map_labels ? saturated(nodata, type_of(op.from))
                                                  : working_bits(op, nodata));
    if (remaps == 0) continue;
    for (const auto& [label, replacement] : op.rules.remap) append_to(words, std::array{label, replacement});
  }
}

std::string reason_to_decline(const Recipe& recipe) {
  if (is_complex(recipe.stored) || is_complex(recipe.made)) return "is complex";
  const bool has_nan = is_floating(recipe.stored) || std::isnan(recipe.pad.value);
  const bool refuses =
      recipe.resampling
          ? may_refuse_nan(recipe.resampling->values,
                           has_nan || (!recipe.resampling->nodata.empty() &&
                                       std::ranges::any_of(recipe.resampling->fills, is_nan<float>)))
          : may_refuse_nan(recipe.moving(upright, recipe.may_overhang).values, has_nan);
  if (!refuses) return "";
  if (recipe.resampling && recipe.resampling->how == Resample::linear && is_floating(recipe.stored))
    return "is blended from floats into integers, and must be checked for NaN";
  return "must be checked for NaN on its way to integers, unless it has fill_nan";
}

Program::Program(const Recipe& compiled, const Kernels& kernels) : recipe(compiled) {
  for (const Recipe::Member& member : recipe.members) members.emplace_back(member.values);
  if (recipe.resampling) resampled = Ops(recipe.resampling->values);
  reordered = Ops(recipe.reordering ? recipe.reordering->values : Values{recipe.made});
  if (recipe.may_overhang && !recipe.resampling) pad = bits_as(recipe.pad.value, recipe.padded, kernels);
  if (recipe.pad.blank) blank = bits_as(recipe.blank, recipe.made, kernels);
  for (int overhangs = 0; !recipe.resampling && overhangs <= (recipe.may_overhang ? 1 : 0); ++overhangs) {
    std::shared_ptr<const Moving> found;
    for (int orientation = 0; orientation < orientations; ++orientation) {
      if (orientation != upright && (recipe.orientations >> orientation & 1) == 0) continue;
      if (!found || !recipe.vectors.empty()) {
        auto [axes, values] = recipe.moving(orientation, overhangs != 0);
        Ops ops(values.from == recipe.stored ? Values{recipe.stored} : values_of(recipe.stored, values.from));
        const int widening = ops.count;
        ops.append(values);
        found = std::make_shared<const Moving>(Moving{std::move(axes), std::move(ops), widening});
      }
      movings_[orientation][overhangs] = found;
    }
  }
}

std::uint64_t Program::signature() const {
  const Ops& ops = recipe.resampling ? resampled : moving(upright, false).ops;
  std::uint64_t key = recipe.output;
  for (const int each :
       {static_cast<int>(ops.from), static_cast<int>(ops.to), ops.count, static_cast<int>(recipe.stored),
        static_cast<int>(recipe.pad.mode), static_cast<int>(members.size()),
        recipe.resampling ? static_cast<int>(recipe.resampling->how) : -1, static_cast<int>(recipe.rules.log),
        recipe.color ? 1 : 0, recipe.jitter ? 1 : 0, recipe.vectors.empty() ? 0 : 1})
    key = derive_key(key, each);
  return key;
}

std::int64_t Program::ops_bytes() const {
  std::int64_t bytes = resampled.bytes() + reordered.bytes();
  for (const Ops& ops : members) bytes += ops.bytes();
  for (const auto& moving : movings_[upright])
    bytes += moving ? moving->ops.bytes() * (recipe.vectors.empty() ? 1 : orientations) : 0;
  return bytes;
}

}  // namespace fastshard::cuda
