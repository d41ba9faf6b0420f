#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "fastshard/sampling/epoch_plan.hpp"

namespace fastshard {

// Which batches a stream makes.
struct Route {
  std::shared_ptr<const EpochPlan> plan;  // Null if the caller feeds the batches' indices.
  std::int64_t first_step = 0;
  std::optional<std::int64_t> end_step = {};
  std::int64_t step_stride = 1;
  bool endless = false;  // Goes on into the following epochs.
};

// Consecutive samples of a stream, within one epoch.
struct Span {
  std::shared_ptr<const EpochPlan> plan;
  std::shared_ptr<const std::vector<std::int64_t>> given;
  std::int64_t epoch = 0;
  std::int64_t step = 0;
  std::int64_t position = 0;  // In the plan, or in the caller's pass.
  std::int64_t count = 0;
  std::int64_t offset = 0;  // Samples of the stream before it.

  std::int64_t end() const { return offset + count; }
};

// A cursor along a route. Assembly walks it batch by batch, and reading in read groups.
class Schedule {
 public:
  explicit Schedule(const Route& route);

  void feed(Span batch);
  // An endless route goes on only to the epoch after the consumer's, so that an idle loader holds little.
  void follow_consumer(std::int64_t epoch) { consumer_epoch_ = epoch; }
  bool has_next() const {
    return !fed_.empty() || (plan_ && position_ < end_position() && plan_->epoch() <= consumer_epoch_ + 1);
  }
  bool is_fed() const { return !plan_; }
  std::int64_t epoch() const { return plan_ ? plan_->epoch() : fed_.front().epoch; }
  Span next_batch();
  // Up to the end of the block, or up to `samples` if the order has no blocks.
  Span next_read_group(std::int64_t samples);

 private:
  std::int64_t end_position() const { return plan_->start_of(end_step_); }
  Span advance(std::int64_t end);

  std::shared_ptr<const EpochPlan> plan_;
  std::int64_t end_step_ = 0;
  std::int64_t step_stride_;
  bool endless_;
  std::int64_t consumer_epoch_ = 0;
  std::int64_t position_ = 0;
  std::int64_t offset_ = 0;
  std::deque<Span> fed_;
};

}  // namespace fastshard
