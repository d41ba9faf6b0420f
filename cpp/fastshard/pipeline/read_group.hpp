#pragma once

#include "fastshard/pipeline/pipeline.hpp"
#include "fastshard/store/fetch.hpp"

namespace fastshard {

// Samples that are read ahead together: a block, or a few batches.
class ReadGroup {
 public:
  ReadGroup(Pipeline& pipeline, Span covered);
  ReadGroup(const ReadGroup&) = delete;
  ReadGroup& operator=(const ReadGroup&) = delete;

  // Whether a box of each input, from a few samples picked at random, is in the page cache.
  bool looks_cached() const;
  // Tells the stores what will be needed. Mapped boxes get no job unless they are `cold`.
  void plan(bool cold, std::int64_t readers);
  std::span<const Fetch::Job> jobs() const { return jobs_; }
  std::int64_t ready_bytes() const { return ready_bytes_; }  // In the boxes that the jobs get ready.
  // The views of the samples from one of a row's on; empty if nothing is read ahead.
  std::span<const BoxView> ready(std::int64_t row, std::int64_t sample = 0) const {
    if (views_.empty()) return {};
    return std::span(views_).subspan(((starts_.empty() ? row : starts_[row]) + sample) *
                                     pipeline_.assembler.max_inputs());
  }

  const Span span;
  std::int64_t read_bytes = 0;  // By the jobs that have ended.

 private:
  Pipeline& pipeline_;
  Buffer buffer_;
  Fetch fetch_;
  std::vector<BoxView> views_;
  std::vector<std::int64_t> starts_;  // As those of its picks.
  std::span<const Fetch::Job> jobs_;
  std::int64_t ready_bytes_ = 0;
};

}  // namespace fastshard
