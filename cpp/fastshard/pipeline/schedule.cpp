#include "fastshard/pipeline/schedule.hpp"

#include <algorithm>

#include "fastshard/sampling/budget_plan.hpp"

namespace fastshard {

Schedule::Schedule(const Route& route)
    : plan_(route.plan), step_stride_(route.step_stride), endless_(route.endless) {
  if (!plan_) return;
  if (route.first_step < 0 || route.step_stride < 1)
    refuse("A route needs first_step >= 0 and step_stride >= 1.");
  consumer_epoch_ = plan_->epoch();
  end_step_ = std::clamp<std::int64_t>(route.end_step.value_or(plan_->steps()), 0, plan_->steps());
  position_ = plan_->start_of(std::min(route.first_step, end_step_));
}

void Schedule::feed(Span batch) {
  batch.offset = offset_;
  offset_ += batch.count;
  fed_.push_back(std::move(batch));
}

Span Schedule::advance(std::int64_t end) {
  Span span{plan_, nullptr, plan_->epoch(), plan_->step_at(position_), position_, end - position_, offset_};
  offset_ += span.count;
  position_ = step_stride_ == 1 ? end : plan_->start_of(std::min(span.step + step_stride_, end_step_));
  if (position_ >= end_position() && endless_) {
    plan_ = std::make_shared<EpochPlan>(plan_->next_epoch());
    end_step_ = plan_->steps();
    position_ = 0;
  }
  return span;
}

Span Schedule::next_batch() {
  if (plan_) return advance(plan_->start_of(plan_->step_at(position_) + 1));
  Span span = std::move(fed_.front());
  fed_.pop_front();
  return span;
}

Span Schedule::next_read_group(std::int64_t samples) {
  if (!plan_ || step_stride_ > 1) return next_batch();
  const std::int64_t block = plan_->order().block_size;
  if (const BudgetPlan* budget = plan_->budget(); budget != nullptr && block > 0) {
    const std::int64_t most = std::min(std::exchange(samples, 1), end_position() - position_);
    while (samples < most && budget->section_at(position_ + samples) == budget->section_at(position_))
      ++samples;
  } else if (block > 0) {
    samples = std::min(samples, block - position_ % block);
  }
  return advance(std::min(position_ + samples, end_position()));
}

}  // namespace fastshard
