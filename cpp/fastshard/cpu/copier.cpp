#include "fastshard/cpu/copier.hpp"

#include "fastshard/chunks/copy_box.hpp"
#include "fastshard/cpu/blanker.hpp"

namespace fastshard {
namespace {

// A box whose last axis is not its fastest, as NIfTI's, is copied plane by plane. False if it is any other.
bool copy_transposed(const Operand& operand, Portion portion, std::byte* target) {
  const Region& region = *operand.box.region;
  if (operand.view.c_order || operand.view.big_endian || region.indexed != 0) return false;
  std::array<chunks::CopyAxis, max_copied_axes> all{};
  const std::span axes = std::span(all).first(region.axes.size());
  const std::int64_t size = size_of(region.array->dtype);
  std::int64_t dense = size;
  for (auto axis = static_cast<int>(axes.size()); axis-- > 0; dense *= axes[axis].extent)
    axes[axis] = {operand.box.count(axis), operand.view.strides[axis], dense};
  if (dense == 0 || axes.back().extent == 1 || axes.back().from <= cache_line) return false;
  chunks::CopyAxis& shared = *std::ranges::max_element(
      axes.first(axes.size() - 1), {},
      [&](const chunks::CopyAxis& axis) { return std::pair(axis.extent > 1, axis.from); });
  const std::int64_t first = portion.first(shared.extent);
  shared.extent = portion.end(shared.extent) - first;
  if (shared.extent > 0)
    chunks::copy_box(operand.view.data + first * shared.from, target + first * shared.to, axes, size);
  return true;
}

}  // namespace

Copier::Copier(const Recipe& recipe, const Kernels& kernels) : recipe_(recipe) {
  for (std::size_t i = 0; i < std::max<std::size_t>(recipe.members.size(), 1); ++i) {
    Values values = recipe.members.empty() ? Values{recipe.stored} : recipe.members[i].values;
    Conversions& conversions = conversions_.emplace_back();
    if (!values.ops.empty()) conversions[0].emplace(values, kernels);
    if (recipe.padded != recipe.stored)
      std::ranges::copy(values_of(recipe.stored, recipe.padded).ops, std::back_inserter(values.ops));
    if (!values.ops.empty() && recipe.may_overhang) conversions[1].emplace(values, kernels);
  }
  if (!recipe.may_overhang) return;
  blank_ = element_of(recipe.pad.value, recipe.padded, kernels);
  for (const Region::Axis& side : recipe.region->axes) padded_counts_.push_back(side.count());
  for (const Axis& axis : recipe.axes) {
    if (recipe.region->axes[axis.stored].moving < 0) continue;
    padded_counts_[axis.stored] = moving_axes_.emplace_back(axis.spanned()).extent;
    scratch_bytes_ += padded_counts_[axis.stored] * 8;
  }
}

std::int64_t Copier::lay_out(const Operand& operand, Strides& strides) const {
  std::int64_t bytes = size_of(operand.overhangs ? recipe_.padded : recipe_.stored);
  const auto add = [&](int axis) {
    strides.at(axis) = bytes;
    bytes *= operand.overhangs ? padded_counts_[axis] : operand.box.count(axis);
  };
  for (auto axis = static_cast<int>(recipe_.region->axes.size()); axis-- > 0;) {
    if (axis != recipe_.stack_axis) add(axis);
  }
  if (recipe_.stack_axis >= 0) add(recipe_.stack_axis);
  return bytes;
}

BoxCopy::Tables Copier::tabulate(const Job& job, std::byte* scratch) const {
  const Operand& operand = *job.operand;
  BoxCopy::Tables tables{};
  auto* table = reinterpret_cast<std::int64_t*>(scratch);
  for (const Axis& axis : moving_axes_) {
    const int moving = recipe_.region->axes[axis.stored].moving;
    const AxisMap map(axis, *job.draw, &operand.box);
    const std::int64_t scene = operand.box.whole(axis.stored);
    const std::int64_t start = operand.box.moved[moving].start;
    tables[moving] = {table, static_cast<std::size_t>(map.extent)};
    for (std::int64_t entry = 0; entry < map.extent; ++entry) {
      const std::int64_t index = map.at(entry, scene, recipe_.pad.mode);
      *table++ = index < 0 ? -1 : index - start;
    }
  }
  return tables;
}

void Copier::copy_run(const BoxCopy& copy, const BoxView& view, const Conversions& conversions, bool padded,
                      Interval run, std::byte* target) const {
  constexpr std::int64_t at_once = 2048;
  constexpr std::array<std::byte, 16> zero{};
  const std::int64_t size = size_of(padded ? recipe_.padded : recipe_.stored);
  const std::optional<Conversion>& conversion = conversions[padded ? 1 : 0];
  if (!conversion) copy.run(view.data, run, target, blank_.data());
  for (std::int64_t done = 0; conversion && done < run.extent; done += at_once) {
    alignas(cache_line) std::byte stored[at_once * sizeof(double)];
    const std::int64_t count = std::min(at_once, run.extent - done);
    copy.run(view.data, {run.start + done, count}, stored, zero.data());
    conversion->run(stored, count, target + done * size);
  }
  if (padded && conversion) copy.fill(run, target, std::span(blank_).first(size));
}

void Copier::run(const Job& job, Portion portion, std::byte* target, std::byte* scratch) const {
  const Operand& whole = *job.operand;
  if (!whole.overhangs && recipe_.members.empty() && copy_transposed(whole, portion, target)) return;
  const BoxCopy::Tables tables = whole.overhangs ? tabulate(job, scratch) : BoxCopy::Tables{};
  const std::int64_t size = size_of(whole.overhangs ? recipe_.padded : recipe_.stored);
  std::int64_t at = 0;  // In elements.
  for (std::size_t i = 0; i < conversions_.size(); ++i) {
    const bool stacks = !recipe_.members.empty();
    const Operand& member = stacks ? whole.inputs[recipe_.members[i].input] : whole;
    const int axis = stacks ? recipe_.members[i].channel_axis : -1;
    const BoxCopy copy(member.box, member.view, tables, axis);
    const std::int64_t total = copy.elements() * (stacks ? whole.box.count(recipe_.stack_axis) : 1);
    const Interval own{portion.first(total), portion.end(total) - portion.first(total)};
    for (std::int64_t entry = 0; entry < (axis < 0 ? 1 : member.box.count(axis));
         ++entry, at += copy.elements()) {
      const std::int64_t first = std::max(own.start, at);
      const std::int64_t end = std::min(own.end(), at + copy.elements());
      BoxView channel = member.view;
      if (axis >= 0) channel.data += channel.offset(*member.box.region, axis, entry);
      if (first < end)
        copy_run(copy, channel, conversions_[i], whole.overhangs, {first - at, end - first},
                 target + first * size);
    }
  }
}

}  // namespace fastshard
