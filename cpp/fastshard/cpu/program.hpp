#pragma once

#include "fastshard/cpu/blanker.hpp"
#include "fastshard/cpu/copier.hpp"
#include "fastshard/cpu/resampler.hpp"
#include "fastshard/cpu/sweep_table.hpp"
#include "fastshard/cpu/varying_program.hpp"

namespace fastshard {

// A recipe's steps, as kernel calls.
class CpuProgram final : public Program {
 public:
  // How one job is run.
  struct Plan {
    enum class Way : std::uint8_t { not_at_all, one_sweep, one_run, one_resampling, in_steps };

    const std::byte* source = nullptr;  // If sweeps read its view in place.
    const Sweeps* sweeps = nullptr;     // Unless it is resampled, or one run.
    Way way = Way::not_at_all;
    bool copies = false;
    const CpuProgram* program = nullptr;  // For the last two ways: the job's, or one for its shape.
  };
  // The bytes that jobs need. All but the last are shared by a crew, and lie in its memory in this order.
  struct Room {
    std::int64_t shared() const { return copy + planes + spare; }

    std::int64_t copy = 0;
    std::int64_t planes = 0;
    std::int64_t spare = 0;
    std::int64_t own = 0;
  };
  // What the jobs that a thread runs in steps have in common.
  struct Bench {
    Crew::Seat& seat;
    Room room;
    const Operand* copied = nullptr;  // What the copy holds.
  };

  // Views most often have the strides of `usual`, by default the array's first segment.
  CpuProgram(const Backend& owner, const Recipe& compiled, const Kernels& kernels, const CpuProgram* earlier,
             const Segment* usual = nullptr);

  // Null unless the recipe is only sweeps, which then serve the array's own strides.
  const Sweeps* plain_sweeps() const;
  // `shared` says that threads share the sample. It makes the room large enough.
  [[gnu::always_inline]] Plan plan(const Job& job, bool shared, Room& room) const {
    const Operand& operand = *job.operand;
    if (!only_sweeps_ || operand.overhangs || !operand.view.is_plain()) return plan_steps(job, shared, room);
    const Sweeps& sweeps = table_->find(operand.view, *job.draw);
    if (shared && sweeps.planar_bytes() > 0) return plan_steps(job, shared, room);
    room.own = std::max(room.own, sweeps.scratch_bytes());
    return {operand.view.data, &sweeps, Plan::Way::one_sweep};
  }
  bool varies() const { return varying_ != nullptr; }
  const VaryingProgram& varying() const { return *varying_; }
  std::int64_t table_bytes() const { return table_ ? table_->table_bytes() : 0; }
  // For the last two ways. It owns nothing meanwhile.
  void run(const Job& job, const Plan& plan, const Transfer& transfer, Bench& bench) const;

 private:
  Plan plan_steps(const Job& job, bool shared, Room& room) const;
  void jitter(const Recipe::Jittering& shape, const Draw& draw, float* values, Crew::Seat& seat,
              std::byte* spare) const;

  const Kernels& kernels_;
  bool only_sweeps_;
  Copier copier_;
  std::unique_ptr<const SweepTable> table_;  // It has one of these two.
  std::unique_ptr<const Resampler> resampler_;
  std::unique_ptr<const VaryingProgram> varying_;  // In their place.
  std::optional<Blanker> blanker_;
  std::optional<Sweep> reordering_;
  std::int64_t planes_bytes_ = 0;  // Of what that reads.
  std::int64_t jitter_bytes_ = 0;  // That a crew needs.
};

}  // namespace fastshard
