#include "fastshard/cpu/resampler.hpp"

#include <cmath>

#include "fastshard/cpu/resizer.hpp"
#include "fastshard/cpu/warper.hpp"

namespace fastshard {
namespace {

thread_local Warper warper;
thread_local Resizer resizer;
thread_local Workspace turned_vectors;

}  // namespace

Resampler::Resampler(const Recipe& recipe, const Resampling& resampling, const Kernels& kernels)
    : recipe_(recipe),
      resampling_(resampling),
      kernels_(resample_kernels(kernels)),
      conversion_(resampling.values, kernels) {
  for (const Axis& axis : recipe.axes) {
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
std::optional<std::int64_t> Resampler::offset_of(const Job& job, const BoxView& view, std::int64_t plane,
                                                 std::int64_t stored_channel) const {
  std::int64_t offset = 0;
  for (auto axis = plane_axes_.rbegin(); axis != plane_axes_.rend(); plane /= axis->extent, ++axis) {
    std::int64_t index =
        AxisMap(*axis, *job.draw, &job.operand->box)
            .at(plane % axis->extent, job.operand->box.whole(axis->stored), recipe_.pad.mode);
    if (index < 0) return std::nullopt;
    if (axis->name == 'C' && stored_channel >= 0) index = stored_channel;
    offset += view.place(*recipe_.region, axis->stored, job.operand->within(axis->stored, index)) *
              view.strides[axis->stored];
  }
  return offset;
}

// False if the group cannot take it.
bool Resampler::add_plane(const Job& job, const BoxView& view, std::int64_t plane, Group& group) const {
  const std::optional<std::int64_t> offset = offset_of(job, view, plane, -1);
  if (group.count == PlaneGroup::capacity || (group.count > 0 && group.outside == offset.has_value()))
    return false;
  const std::int64_t channel = plane / planes_per_channel_ % channels_;
  PlaneGroup planes = group.planes;
  const auto slot_for = [&](std::int64_t at) {
    const float fill =
        resampling_.fills.empty() ? NAN : resampling_.fills[channel % resampling_.fills.size()];
    int slot = 0;
    while (slot < planes.count && (planes.offsets[slot] != at || !same_fill(planes.fills[slot], fill)))
      ++slot;
    if (slot == planes.count && slot < PlaneGroup::capacity) {
      planes.offsets[planes.count] = at;
      planes.fills[planes.count++] = fill;
    }
    return slot;
  };
  Output output{plane, channel, slot_for(offset.value_or(0)), -1,
                recipe_.terms(channel, job.operand->placed->mapping)};
  if (output.terms.partner != 0)
    output.partner = slot_for(offset_of(job, view, plane, output.terms.partner_channel).value_or(0));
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
        if (output.terms.own != 1 || output.partner >= 0) {
          // A term of weight 0 is left out, lest it bring in a NaN.
          const std::byte* const terms[] = {args.source,
                                            output.partner >= 0 ? slice(output.partner) : nullptr};
          const float shares[] = {output.terms.own, output.terms.partner};
          const int first = output.terms.own == 0 ? 1 : 0;
          const std::int64_t count = band.height * band.row_pitch / static_cast<std::int64_t>(sizeof(float));
          auto* const turned = turned_vectors.reserve<float>(count);
          kernels_.blend(DType::float32)(terms + first, shares + first, (output.partner >= 0 ? 2 : 1) - first,
                                         count, turned);
          args.source = reinterpret_cast<const std::byte*>(turned);
        }
        args.row_stride = band.row_pitch;
        args.target = transfer.target + ((output.plane * size[0] + band.z + z) * size[1] + band.y) * size[2] *
                                            size_of(recipe_.made);
        args.rows = band.height;
        args.columns = size[2];
        args.seam = transfer.seam;
        args.lookahead = &nothing;
        conversion_.run(args, output.channel);
      }
    }
  }
}

void Resampler::run(const Job& job, const BoxView& view, const Transfer& transfer) const {
  const auto& [mapping, scene] = *job.operand->placed;
  SourcePlanes source{.data = view.data,
                      .type = recipe_.stored,
                      .pad_mode = recipe_.pad.mode,
                      .pad = recipe_.pad.value,
                      .fills = !resampling_.fills.empty(),
                      .nodata = resampling_.nodata};
  for (const Axis& axis : std::span(recipe_.axes).subspan(plane_axes_.size())) {
    source.strides[axis.grid] = view.strides[axis.stored];
    source.first[axis.grid] = -job.operand->within(axis.stored, scene[axis.grid].start);
    source.extent[axis.grid] = scene[axis.grid].extent;
  }
  const SourcePlanes inside = source;
  const bool filtered = mapping.separable && resampling_.how == Resample::linear;
  std::optional<bool> prepared_outside;
  for (std::int64_t plane = 0; plane < planes_;) {
    Group group;
    while (plane < planes_ && add_plane(job, view, plane, group)) ++plane;
    if (std::exchange(prepared_outside, group.outside) != group.outside) {
      source.extent = group.outside ? Triple{} : inside.extent;
      filtered ? resizer.prepare(mapping, source, kernels_)
               : warper.prepare(mapping, source, resampling_.how, resampling_.values.from, kernels_);
    }
    filtered ? make(resizer, group, mapping.size, transfer) : make(warper, group, mapping.size, transfer);
  }
}

}  // namespace fastshard
