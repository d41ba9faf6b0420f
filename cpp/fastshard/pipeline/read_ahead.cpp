#include "fastshard/pipeline/read_ahead.hpp"

#include <sys/resource.h>

#include <cerrno>

namespace fastshard {
namespace {

std::int64_t major_faults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_majflt;
}

std::int64_t reader_count(const Workshop& workshop) {
  if (workshop.options.threads == 0) return 0;
  return std::min<std::int64_t>(workshop.memory.blocks ? 16 : 32, OpenFile::descriptor_allowance());
}

}  // namespace

ReadAhead::ReadAhead(Workshop& workshop, const Route& route)
    : workshop_(workshop),
      max_threads_(reader_count(workshop)),
      schedule_(route),
      major_faults_(major_faults()) {}

ReadAhead::~ReadAhead() { stop(); }

void ReadAhead::stop() {
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  has_work_.notify_all();
  progressed_.notify_all();
}

void ReadAhead::feed(const Span& batch) {
  const std::lock_guard lock(mutex_);
  schedule_.feed(batch);
  call_threads(1);
}

void ReadAhead::follow_consumer(std::int64_t epoch) {
  const std::lock_guard lock(mutex_);
  schedule_.follow_consumer(epoch);
}

bool ReadAhead::can_plan() const {
  return !planning_ && std::ssize(entries_) < workshop_.memory.stretches && schedule_.has_next();
}

void ReadAhead::call_threads(std::int64_t wanted) {
  wanted > 1 ? has_work_.notify_all() : has_work_.notify_one();
  for (wanted -= idle_; wanted > 0 && threads_.running() < max_threads_ && !stopped_; --wanted) {
    threads_.start("fs-read", mutex_, [this](std::unique_lock<std::mutex>& lock) {
      for (bool expired = false; !stopped_;) {
        if (work(lock)) {
          expired = false;
          continue;
        }
        if (expired) return;
        ++idle_;
        expired = has_work_.wait_for(lock, ThreadSet::idle_time) == std::cv_status::timeout;
        --idle_;
      }
    });
  }
}

bool ReadAhead::work(std::unique_lock<std::mutex>& lock) {
  if (can_plan()) {
    plan_next(lock);
    return true;
  }
  const auto entry = std::ranges::find_if(entries_, &Entry::has_job);
  if (entry == entries_.end()) return false;
  run_job(*entry, lock);
  return true;
}

// Advice costs two system calls a row, so it is given only for a while after a sign of uncached data.
bool ReadAhead::is_cold(const Stretch& stretch) {
  const std::int64_t faults = major_faults();
  if (std::exchange(major_faults_, faults) + 4 < faults || !stretch.looks_cached(workshop_))
    cold_stretches_ = 8;
  if (cold_stretches_ == 0) return false;
  --cold_stretches_;
  return true;
}

void ReadAhead::plan_next(std::unique_lock<std::mutex>& lock) {
  Entry& entry = entries_.emplace_back(schedule_.next_stretch(workshop_.memory.stretch_samples));
  planning_ = true;
  lock.unlock();
  std::exception_ptr error;
  try {
    if (std::exchange(epoch_, entry.stretch.span.epoch) != entry.stretch.span.epoch) {
      for (const auto& dataset : workshop_.assembler.view().datasets()) dataset->reader().start_pass();
    }
    entry.stretch.plan(workshop_, is_cold(entry.stretch), std::max<std::int64_t>(max_threads_, 1));
  } catch (...) {
    error = std::current_exception();
  }
  lock.lock();
  planning_ = false;
  entry.planned = true;
  entry.error = error;
  if (entry.done()) {
    progressed_.notify_all();
    return;
  }
  try {
    call_threads(std::ssize(entry.stretch.jobs));
  } catch (const std::system_error&) {
    return;  // No more threads are to be had, and this one can do the jobs alone.
  }
}

void ReadAhead::run_job(Entry& entry, std::unique_lock<std::mutex>& lock) {
  const Stretch::Job& job = entry.stretch.jobs[entry.started++];
  const std::int64_t ticket = next_ticket_++;
  in_flight_[ticket] = &job.dataset->shards().files()[job.segment->file];
  ++entry.running;
  lock.unlock();
  std::exception_ptr error;
  try {
    entry.stretch.run(job, *workshop_.meter);
  } catch (...) {
    error = std::current_exception();
  }
  lock.lock();
  in_flight_.erase(ticket);
  --entry.running;
  if (!entry.error) entry.error = error;
  if (entry.done()) progressed_.notify_all();
}

void ReadAhead::release_before(std::int64_t offset) {
  const std::lock_guard lock(mutex_);
  while (!entries_.empty() && entries_.front().stretch.span.end() <= offset) entries_.pop_front();
  if (can_plan()) call_threads(1);
}

const Stretch& ReadAhead::await(std::int64_t offset, const Poll& poll) {
  const std::int64_t start = monotonic_ns();
  release_before(offset);
  std::unique_lock lock(mutex_);
  const auto ready = [&] { return stopped_ || (!entries_.empty() && entries_.front().done()); };
  while (max_threads_ == 0 && !ready() && work(lock)) {
    if (ready() || !poll) continue;
    lock.unlock();
    poll();
    lock.lock();
  }
  wait_for(progressed_, lock, ready);
  workshop_.meter->record_stall(start);
  if (stopped_) throw IoError(ECANCELED, "The loader was closed.");
  if (entries_.front().error) std::rethrow_exception(entries_.front().error);
  return entries_.front().stretch;
}

const FileInfo* ReadAhead::oldest_read() {
  const std::lock_guard lock(mutex_);
  return in_flight_.empty() ? nullptr : in_flight_.begin()->second;
}

}  // namespace fastshard
