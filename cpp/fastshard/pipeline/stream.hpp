#pragma once

#include "fastshard/pipeline/batch_maker.hpp"

namespace fastshard {

// Batches along a route, made ahead in the background and handed out in order. One consumer at a time.
// After an exception it gives no more batches: start another at the step that failed.
class Stream {
 public:
  // With `supplied_buffers`, each batch waits for a call of `supply`.
  Stream(const std::shared_ptr<Pipeline>& pipeline, const Route& route, bool supplied_buffers = false);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() { close(); }

  // For a route without a plan: the next batch's indices, complemented for repeats. A `position` in the
  // pass makes repeats differ in augmentation; -1 leaves it out.
  void feed(std::vector<std::int64_t> indices, std::int64_t epoch, std::int64_t step, std::int64_t position);
  // Where a coming batch is to be written, one address per field.
  void supply(std::vector<std::byte*> addresses) { supply_targets({std::move(addresses)}); }
  void supply_targets(Targets targets);
  // Nothing if the route has ended, or all that was fed has been delivered.
  std::optional<Batch> next(const Poll& poll = {});
  // A batch if one is ready now.
  std::optional<Batch> try_next();
  bool failed() const;
  // Returns false if a stalled read still holds a thread, which may yet write to supplied buffers.
  bool close();

 private:
  struct State;
  State& state() const;

  std::shared_ptr<State> state_;  // Shared with the producer, which is left behind if it stalls.
  std::thread producer_;
  int depth_ = fork_depth();
};

}  // namespace fastshard
