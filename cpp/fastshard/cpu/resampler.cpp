#include "fastshard/cpu/resampler.hpp"

#include <cmath>

#include "fastshard/cpu/resizer.hpp"
#include "fastshard/cpu/warper.hpp"

namespace fastshard {
namespace {

thread_local Warper warper;
thread_local Resizer resizer;
thread_local Workspace turned_vectors;

// Choosing labels keeps every value, the padding's too. Blending is in float32.
DType working_type(const FieldLayout& field) {
  if (field.resample == Resample::linear) return DType::float32;
  const bool as_integers = is_integral(field.output) || !field.rules.remap.empty();
  if (is_integral(field.stored) && as_integers) {
    if (field.stored == DType::uint64) return DType::uint64;
    const bool narrow = size_of(field.stored) < 4 || field.stored == DType::int32;
    return narrow && std::abs(field.pad.value) < 0x1p31 ? DType::int32 : DType::int64;
  }
  return needs_double(field.stored) ? DType::float64 : DType::float32;
}

// Blending, and turning a vector, must not take nodata for a value.
bool fills_first(const FieldLayout& field) {
  const auto has_fill = [](const Scaling& each) { return each.fill.has_value(); };
  return field.resample == Resample::linear &&
         (!field.rules.nodata.empty() || std::ranges::any_of(field.scaling, has_fill));
}

Conversion conversion_of(const FieldLayout& field, const Kernels& kernels) {
  std::vector<Scaling> scaling = field.scaling;
  ValueRules rules = field.rules;
  if (field.resample == Resample::linear) {
    for (Scaling& each : scaling) each.fill.reset();
    rules.nodata.clear();
    rules.round = is_integral(field.stored) && is_integral(field.output);
  }
  return {working_type(field), field.output, scaling, rules, {}, kernels};
}

}  // namespace

Resampler::Resampler(FieldLayout field, const Input& input, const Kernels& kernels)
    : field_(std::move(field)),
      input_(input),
      geometry_(input.geometry.value()),
      kernels_(resample_kernels(kernels)),
      work_(working_type(field_)),
      fills_(fills_first(field_)),
      conversion_(conversion_of(field_, kernels)) {
  for (const Axis& axis : field_.axes) {
    if (axis.grid >= 0) continue;
    plane_axes_.push_back(axis);
    planes_ *= axis.extent;
    planes_per_channel_ *= axis.extent;
    if (axis.name != 'C') continue;
    channels_ = axis.extent;
    planes_per_channel_ = 1;
  }
}

// Nothing if the plane is constant padding. A `stored_channel` that is not negative replaces the plane's own.
std::optional<std::int64_t> Resampler::offset_of(const Sample& sample, std::int64_t plane,
                                                 std::int64_t stored_channel) const {
  std::int64_t offset = 0;
  for (auto axis = plane_axes_.rbegin(); axis != plane_axes_.rend(); plane /= axis->extent, ++axis) {
    const Region::Axis& side = input_.region.axes[axis->stored];
    std::int64_t index = plane % axis->extent;
    if (side.moving >= 0) {
      index = input_.motions[side.moving].source(index, sample.draw, sample.box.segment->shape[axis->stored],
                                                 input_.mode);
      if (index < 0) return std::nullopt;
      index -= sample.box.moved[side.moving].start;
    } else {
      index = (axis->name == 'C' && stored_channel >= 0 ? stored_channel : axis->stored_index(index)) -
              side.span.start;
      if (!side.indices.empty() && (sample.view.packed >> axis->stored & 1) != 0)
        index = std::ranges::lower_bound(side.indices, index) - side.indices.begin();
    }
    offset += index * sample.view.strides[axis->stored];
  }
  return offset;
}

// False if the group cannot take it.
bool Resampler::add_plane(const Sample& sample, std::int64_t plane, Group& group) const {
  const std::optional<std::int64_t> offset = offset_of(sample, plane, -1);
  if (group.count == PlaneGroup::capacity || (group.count > 0 && group.outside == offset.has_value()))
    return false;
  const std::int64_t channel = plane / planes_per_channel_ % channels_;
  PlaneGroup planes = group.planes;
  const auto slot_for = [&](std::int64_t at) {
    const auto fill = static_cast<float>(field_.scaling[channel % field_.scaling.size()].fill.value_or(NAN));
    int slot = 0;
    while (slot < planes.count && (planes.offsets[slot] != at || !same_fill(planes.fills[slot], fill)))
      ++slot;
    if (slot == planes.count && slot < PlaneGroup::capacity) {
      planes.offsets[planes.count] = at;
      planes.fills[planes.count++] = fill;
    }
    return slot;
  };
  Output output{plane, channel, slot_for(offset.value_or(0))};
  for (const VectorChannels& vector : field_.vectors) {
    const std::int64_t stored = field_.find('C')->stored_index(channel);
    if (stored != vector.y && stored != vector.x) continue;
    const int along = stored == vector.y ? 1 : 2;
    const Matrix& turn = sample.mapping.turn;
    const auto [z, y, x] =
        vector.pixels ? inverse_of(sample.mapping.matrix)[along] : Lengths{0, turn[1][along], turn[2][along]};
    output.own_share = static_cast<float>(along == 1 ? y : x);
    output.partner_share = static_cast<float>((along == 1 ? x : y) * (vector.y_up ? -1 : 1));
    if (output.partner_share != 0)
      output.partner = slot_for(offset_of(sample, plane, vector.y + vector.x - stored).value_or(0));
  }
  if (std::max(output.own, output.partner) == PlaneGroup::capacity) return false;
  group.planes = planes;
  group.outputs[group.count++] = output;
  group.outside = !offset;
  return true;
}

template <class Maker>
void Resampler::make(Maker& maker, const Group& group, const Triple& size, const Transfer& transfer) const {
  Lookahead nothing;
  const std::int64_t end = transfer.portion.end(maker.bands());
  for (std::int64_t number = transfer.portion.first(maker.bands()); number < end; ++number) {
    const OutputBand band = maker.make(group.planes, number);
    for (const Output& output : std::span(group.outputs).first(group.count)) {
      for (std::int64_t z = 0; z < band.depth; ++z) {
        const auto slice = [&](int slot) { return band.planes[slot] + z * band.slice_pitch; };
        ConvertArgs args{};
        args.source = slice(output.own);
        if (output.own_share != 1 || output.partner >= 0) {
          // A term of weight 0 is left out, lest it bring in a NaN.
          const std::byte* const terms[] = {args.source,
                                            output.partner >= 0 ? slice(output.partner) : nullptr};
          const float shares[] = {output.own_share, output.partner_share};
          const int first = output.own_share == 0 ? 1 : 0;
          const std::int64_t count = band.height * band.row_pitch / static_cast<std::int64_t>(sizeof(float));
          auto* const turned = turned_vectors.reserve<float>(count);
          kernels_.blend(DType::float32)(terms + first, shares + first, (output.partner >= 0 ? 2 : 1) - first,
                                         count, turned);
          args.source = reinterpret_cast<const std::byte*>(turned);
        }
        args.row_stride = band.row_pitch;
        args.target = transfer.target + ((output.plane * size[0] + band.z + z) * size[1] + band.y) * size[2] *
                                            size_of(field_.output);
        args.rows = band.height;
        args.columns = size[2];
        args.seam = transfer.seam;
        args.lookahead = &nothing;
        conversion_.run(args, output.channel);
      }
    }
  }
}

void Resampler::run(const Box& box, const BoxView& view, const Draw& draw, const Transfer& transfer) const {
  const auto [mapping, spans] = geometry_.place(draw, *box.segment);
  SourcePlanes source{.data = view.data,
                      .type = field_.stored,
                      .pad_mode = field_.pad.mode,
                      .pad = field_.pad.value,
                      .fills = fills_,
                      .nodata = field_.rules.nodata};
  for (int axis = 0; axis < 3; ++axis) {
    const int stored = geometry_.stored_axis(axis);
    if (stored < 0) continue;
    source.strides[axis] = view.strides[stored];
    source.first[axis] = box.span(stored).start - spans[axis].start;
    source.extent[axis] = spans[axis].extent;
  }
  const SourcePlanes inside = source;
  const bool filtered = mapping.separable && field_.resample == Resample::linear;
  std::optional<bool> prepared_outside;
  for (std::int64_t plane = 0; plane < planes_;) {
    Group group;
    while (plane < planes_ && add_plane({box, view, draw, mapping}, plane, group)) ++plane;
    if (std::exchange(prepared_outside, group.outside) != group.outside) {
      source.extent = group.outside ? Triple{} : inside.extent;
      filtered ? resizer.prepare(mapping, source, kernels_)
               : warper.prepare(mapping, source, field_.resample, work_, kernels_);
    }
    filtered ? make(resizer, group, mapping.size, transfer) : make(warper, group, mapping.size, transfer);
  }
}

}  // namespace fastshard
