#include "fastshard/cpu/stacker.hpp"

#include "fastshard/dataset/field_values.hpp"
#include "fastshard/dataset/stack.hpp"
#include "fastshard/store/box_copy.hpp"

namespace fastshard {
namespace {

// As many as BoxView::packed has bits.
using PerAxis = std::array<std::int64_t, 64>;

// A narrower float holds another number for nodata than the stack's type does, so its own becomes NaN.
ValueRules own_nodata(const FieldLayout& field, DType stored) {
  ValueRules rules;
  for (const double value : field.rules.nodata) {
    const std::optional<double> own = is_floating(stored) ? rounded_to(stored, value) : std::nullopt;
    if (own && own != value) rules.nodata.push_back(*own);
  }
  return rules;
}

}  // namespace

void fill_stacked_strides(std::span<const std::int64_t> counts, const FieldLayout& field,
                          std::int64_t* strides) {
  std::int64_t stride = size_of(field.stored);
  for (auto axis = static_cast<int>(counts.size()); axis-- > 0;) {
    if (axis != field.stack->channel_axis()) strides[axis] = std::exchange(stride, stride * counts[axis]);
  }
  strides[field.stack->channel_axis()] = stride;
}

Stacker::Stacker(const FieldLayout& field, const Input& input, const Regions& regions, const Kernels& kernels)
    : field_(field), input_(input) {
  if (input.region.axes.size() > PerAxis().size()) refuse(field.label, " has too many axes to stack.");
  for (const auto& [number, channel_axis] : input.members) {
    const Region& region = regions.inputs()[number].region;
    std::vector<Region::Axis> axes = region.axes;
    if (channel_axis >= 0) axes.erase(axes.begin() + channel_axis);
    Member& member = members_.emplace_back(Member{region, channel_axis, {*region.array, std::move(axes)}});
    const DType stored = region.array->dtype;
    if (stored == field.stored) continue;
    member.conversion = std::make_unique<Conversion>(stored, field.stored, std::vector{Scaling{}},
                                                     own_nodata(field, stored), Shape{}, kernels);
    spare_bytes_ = std::max(spare_bytes_, whole_lines(member.channel.bytes));
  }
}

BoxView Stacker::view_of(const Box& box, Loan& loan) const {
  const auto axes = static_cast<int>(input_.region.axes.size());
  auto* const counts = loan.allocate<std::int64_t>(2L * axes);
  for (int axis = 0; axis < axes; ++axis) counts[axis] = box.count(axis);
  fill_stacked_strides({counts, counts + axes}, field_, counts + axes);
  return {nullptr, counts + axes, input_.region.indexed};
}

void Stacker::run(const Box& box, const BoxView* views, std::byte* target) const {
  std::byte* const spare = target + whole_lines(input_.region.bytes);
  std::int64_t elements = 1;
  for (int axis = 0; axis < std::ssize(input_.region.axes); ++axis)
    elements *= axis == field_.stack->channel_axis() ? 1 : box.count(axis);
  PerAxis strides;
  for (const Member& member : members_) {
    const BoxView& whole = *views++;
    const int at = member.channel_axis;
    BoxView channel = whole;
    if (at >= 0) {
      std::copy(whole.strides + at + 1, whole.strides + member.region.axes.size(),
                std::copy_n(whole.strides, at, strides.begin()));
      const std::uint64_t before = (std::uint64_t{1} << at) - 1;
      channel.strides = strides.data();
      channel.packed = (whole.packed & before) | (whole.packed >> 1 & ~before);
    }
    for (std::int64_t entry = 0; entry < (at < 0 ? 1 : member.region.axes[at].count()); ++entry) {
      if (at >= 0) channel.data = whole.data + whole.offset(member.region, at, entry);
      const Conversion* const conversion = member.conversion.get();
      copy_dense({&member.channel, nullptr, 0, box.moved}, channel, conversion != nullptr ? spare : target);
      if (conversion != nullptr) {
        Lookahead nothing;
        ConvertArgs args{spare, 0, 0, target, 1, elements, nullptr, 1, nullptr, nullptr, &nothing};
        conversion->run(args, 0);
      }
      target += elements * size_of(field_.stored);
    }
  }
}

}  // namespace fastshard
