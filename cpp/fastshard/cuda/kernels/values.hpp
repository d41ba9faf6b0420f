// A recipe's Values, for a few elements at once, which share the cost of choosing what to do.
#pragma once

#include "fastshard/cuda/kernels/item.hpp"

namespace fastshard::cuda {

template <int count>
struct Elements {
  Bits bits[count];
  std::uint32_t channels[count];
};

inline const Op::Channel& channel_of(const Op& op, std::uint32_t channel) {
  return following<Op::Channel>(&op)[op.channels > 1 ? channel : 0];
}
inline const Bits* nodata_of(const Op& op) {
  return following<Bits>(following<Op::Channel>(&op), op.channels);
}
inline const Op* op_after(const Op& op) {
  return op.is_last ? nullptr : following<Op>(nodata_of(op), op.nodata + 2 * op.remaps);
}

template <class Real, int count>
void scale(const Op& op, Elements<count>& elements) {
  Real values[count];
  for (int i = 0; i < count; ++i) values[i] = real_in<Real>(elements.bits[i], op.from);
  for (std::uint32_t each = 0; each < op.nodata; ++each) {
    const Real nodata = real_of<Real>(nodata_of(op)[each]);
    for (Real& value : values) value = value == nodata ? real_of<float>(0x7FC00000) : value;
  }
  for (int i = 0; i < count; ++i) {
    const Op::Channel& channel = channel_of(op, elements.channels[i]);
    Real value = is_nan(values[i]) ? real_of<Real>(channel.fill) : values[i];
    if (op.log != Op::Log::none) value = logarithm(value, op.log);
    value = clipped(value, real_of<Real>(channel.low), real_of<Real>(channel.high));
    values[i] = (value - real_of<Real>(channel.mean)) * real_of<Real>(channel.scale);
  }
  for (int i = 0; i < count; ++i)
    elements.bits[i] = op.kind == Op::Kind::scale ? rounded(values[i], op.to) : saturated(values[i], op.to);
}

inline std::int64_t remapped(const Op& op, std::int64_t label) {
  const auto* const pairs = following<std::int64_t>(nodata_of(op), op.nodata);
  for (std::uint32_t low = 0, high = op.remaps; low < high;) {
    const std::uint32_t middle = (low + high) / 2;
    if (pairs[2 * middle] == label) return pairs[2 * middle + 1];
    (pairs[2 * middle] < label ? low : high) = middle + (pairs[2 * middle] < label ? 1 : 0);
  }
  return label;
}

inline Bits mapped_label(const Op& op, const Op::Channel& channel, Bits bits) {
  bool missing = false;
  for (std::uint32_t each = 0; each < op.nodata; ++each) missing = missing || nodata_of(op)[each] == bits;
  const bool huge = op.from.family == Family::unsigned_whole && bits >> 63 != 0 && !missing;
  const std::int64_t label = remapped(op, static_cast<std::int64_t>(missing ? channel.fill : bits));
  if (op.to.family == Family::real) {
    if (missing) return 0x7FF8000000000000;
    return bits_of(huge ? static_cast<double>(static_cast<Bits>(label)) : static_cast<double>(label));
  }
  if (huge) return channel.high == highest_of(op.to) ? label : channel.high;
  return clipped(label, static_cast<std::int64_t>(channel.low), static_cast<std::int64_t>(channel.high));
}

inline Bits changed_whole(const Op& op, const Op::Channel& channel, Bits bits) {
  if (op.kind == Op::Kind::map_labels) return mapped_label(op, channel, bits);
  if (op.kind == Op::Kind::round) return nearest_whole(real_of<float>(bits));
  const std::int64_t whole = whole_in(bits, op.from);
  bits = whole;
  if (op.kind == Op::Kind::wrap) return op.to.family == Family::boolean && bits != 0 ? 1 : bits;
  const bool negates = channel.scale != 1;
  if (channel.low == 0) return negates ? 0 - bits : bits;
  return saturated((whole < 0) != negates, whole < 0 ? 0 - bits : bits, op.to);
}

template <int count>
void apply(const Op& op, Elements<count>& elements) {
  if (op.kind == Op::Kind::scale || op.kind == Op::Kind::saturate)
    return op.in_double ? scale<double>(op, elements) : scale<float>(op, elements);
  for (int i = 0; i < count; ++i)
    elements.bits[i] = changed_whole(op, channel_of(op, elements.channels[i]), elements.bits[i]);
}

inline const Op* first_op(const Item& item, Address values) {
  return values == 0 ? nullptr : item.at<const Op>(values);
}

}  // namespace fastshard::cuda
