#include "fastshard/cpu/program.hpp"

#include "fastshard/cpu/color.hpp"
#include "fastshard/cpu/jitter.hpp"

namespace fastshard {
namespace {

thread_local Jitterer jitterer;

void count_positions(std::span<std::int64_t> tokens, std::int64_t after) {
  std::int64_t position = 0;
#pragma GCC unroll 4
  for (std::int64_t& each : tokens) position = std::exchange(each, position) == after ? 0 : position + 1;
}

// Blending reads whole rows, so it pays to bring their elements together first.
bool blends_scattered_rows(const Recipe& recipe, const std::int64_t* strides) {
  if (!recipe.resampling || recipe.resampling->how == Resample::nearest) return false;
  const Axis& last = recipe.axes.back();
  return last.stored + 1 == std::ssize(recipe.region->axes) && strides[last.stored] > cache_line;
}

}  // namespace

CpuProgram::CpuProgram(const Backend& owner, const Recipe& compiled, const Kernels& kernels,
                       const CpuProgram* earlier, const Segment* usual)
    : Program(owner, compiled),
      kernels_(kernels),
      only_sweeps_(recipe.members.empty() && !recipe.resampling && recipe.ends_after_moving() &&
                   !recipe.varying),
      copier_(recipe, kernels) {
  if (recipe.varying) {
    varying_ = std::make_unique<VaryingProgram>(owner, recipe, kernels);
    scratch_bytes = varying_->scratch_bytes();
    return;
  }
  if (recipe.pad.blank) blanker_.emplace(recipe, kernels);
  const Region& region = *recipe.region;
  const Segment& segment = usual != nullptr ? *usual : region.array->segments[0];
  Operand largest{.view = {}, .overhangs = recipe.may_overhang, .box = {&region, &segment, 0, {}}};
  for (const int axis : region.moving_axes)
    largest.box.moved[region.axes[axis].moving] = region.axes[axis].span;
  Copier::Strides strides;
  const auto is_scattered = [&](const Segment& each) {
    return !each.c_order && blends_scattered_rows(recipe, each.strides.data());
  };
  if (recipe.may_overhang || !recipe.members.empty() ||
      std::ranges::any_of(region.array->segments, is_scattered))
    scratch_bytes = copier_.lay_out(largest, strides) + copier_.scratch_bytes();
  if (recipe.resampling) {
    resampler_ = std::make_unique<Resampler>(recipe, *recipe.resampling, kernels);
    scratch_bytes += Resampler::workspace_bytes;
  } else {
    largest.overhangs = false;
    copier_.lay_out(largest, strides);
    const bool copied = !recipe.members.empty() || !segment.c_order || segment.big_endian;
    table_ = std::make_unique<SweepTable>(
        recipe,
        copied ? BoxView{nullptr, strides.data(), region.indexed} : BoxView{nullptr, segment.strides.data()},
        kernels, earlier != nullptr ? earlier->table_.get() : nullptr);
    scalar = table_->scalar();
    scratch_bytes += table_->scratch_bytes();
  }
  if (recipe.reordering) {
    planes_bytes_ = whole_lines(elements_of(recipe.axes) * size_of(recipe.made));
    scratch_bytes +=
        planes_bytes_ +
        reordering_.emplace(recipe.reordering->axes, 0, recipe.reordering->values, kernels).scratch_bytes();
  }
  if (recipe.jitter) {
    jitter_bytes_ = whole_lines(Jitterer::spare_bytes(
        recipe.jitter->filters ? elements_of(recipe.axes) / recipe.jitter->channels : 0));
    scratch_bytes += 2 * jitter_bytes_;  // A thread holds as much of its own.
  }
}

const Sweeps* CpuProgram::plain_sweeps() const {
  return only_sweeps_ ? &table_->find({nullptr, recipe.region->array->segments[0].strides.data()}, {})
                      : nullptr;
}

CpuProgram::Plan CpuProgram::plan_steps(const Job& job, bool shared, Room& room) const {
  const Operand& operand = *job.operand;
  const auto need = [](std::int64_t& bytes, std::int64_t more) { bytes = std::max(bytes, more); };
  if (varying_) {
    if (!shared && varying_->is_one_run(operand)) return {operand.view.data, nullptr, Plan::Way::one_run};
    const CpuProgram& sized = varying_->sized(job);
    return sized.plan(job, shared, room);
  }
  Plan plan{.way = Plan::Way::in_steps, .program = this};
  plan.copies = operand.overhangs || !recipe.members.empty() || operand.view.big_endian ||
                (!operand.view.c_order && (table_ || blends_scattered_rows(recipe, operand.view.strides)));
  Copier::Strides strides;
  if (plan.copies) need(room.copy, whole_lines(copier_.lay_out(operand, strides)));
  if (table_) {
    plan.source = plan.copies ? nullptr : operand.view.data;
    plan.sweeps =
        &table_->find(plan.copies ? BoxView{nullptr, strides.data(), recipe.region->indexed} : operand.view,
                      *job.draw, operand.overhangs);
    need(room.spare, plan.sweeps->planar_bytes());
    need(room.own,
         std::max(copier_.scratch_bytes(), plan.sweeps->scratch_bytes() - plan.sweeps->planar_bytes()));
  } else if (!plan.copies && recipe.ends_after_moving() && !blanker_) {
    plan.way = Plan::Way::one_resampling;
  }
  if (shared) need(room.spare, jitter_bytes_);
  need(room.planes, planes_bytes_);
  if (reordering_) need(room.own, reordering_->scratch_bytes());
  return plan;
}

// Whole channels need no phases.
void CpuProgram::jitter(const Recipe::Jittering& shape, const Draw& draw, float* values, Crew::Seat& seat,
                        std::byte* spare) const {
  const auto apply = [&](std::int64_t channel, Crew::Seat& by) {
    jitterer.apply(draw.jitter, draw.noise_key(recipe.output, channel),
                   values + channel * shape.planes * shape.size[0] * shape.size[1] * shape.size[2],
                   shape.planes, shape.size, kernels_, by, spare);
  };
  Crew::Seat alone;
  if (shape.channels >= seat.size())
    return seat.each(shape.channels, [&](std::int64_t channel) { apply(channel, alone); });
  for (std::int64_t channel = 0; channel < shape.channels; ++channel) apply(channel, seat);
}

void CpuProgram::run(const Job& job, const Plan& plan, const Transfer& transfer, Bench& bench) const {
  BoxView view = job.operand->view;
  if (plan.way == Plan::Way::one_resampling) return resampler_->run(job, view, transfer);
  Crew::Seat& seat = bench.seat;
  std::byte* const copy = seat.memory();
  std::byte* const made = reordering_ ? copy + bench.room.copy : transfer.target;
  std::byte* const spare = copy + bench.room.copy + bench.room.planes;
  Copier::Strides strides;
  if (plan.copies) {
    if (resampler_) copier_.lay_out(*job.operand, strides);
    view = {copy, strides.data(), recipe.region->indexed};
    // The fields of one input share its copy, unless each pads it in its own way.
    if (std::exchange(bench.copied, job.operand) != job.operand || job.operand->overhangs)
      seat.share([&](Portion portion) { copier_.run(job, portion, copy, transfer.scratch); });
  }
  Transfer first{view.data, made, transfer.scratch, transfer.upcoming,
                 recipe.ends_after_moving() && !blanker_ ? transfer.seam : nullptr};
  if (table_) {
    plan.sweeps->run(first, seat, spare);
  } else {
    seat.share([&](Portion portion) {
      first.portion = portion;
      resampler_->run(job, view, first);
    });
  }
  if (const std::optional<Recipe::Coloring>& color = recipe.color) {
    seat.each(color->frames, [&](std::int64_t frame) {
      color_frame(*color, *job.draw, frame, reinterpret_cast<float*>(made), kernels_);
    });
  }
  if (recipe.jitter) jitter(*recipe.jitter, *job.draw, reinterpret_cast<float*>(made), seat, spare);
  if (recipe.positions_after) {
    const std::span tokens(reinterpret_cast<std::int64_t*>(made), recipe.axes[0].extent);
    seat.each(1, [&, after = *recipe.positions_after](std::int64_t) { count_positions(tokens, after); });
  }
  if (blanker_ && (resampler_ || job.operand->overhangs))
    seat.each(1, [&](std::int64_t) { blanker_->run(job, made); });
  if (reordering_) reordering_->run({made, transfer.target, transfer.scratch, {}, transfer.seam}, seat);
}

}  // namespace fastshard
