#include "fastshard/pipeline/meter.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <cmath>
#include <ctime>
#include <utility>

#include "fastshard/files/remote.hpp"

namespace fastshard {
namespace {

constexpr std::array work_names = {"fetch", "map", "transform"};

std::int64_t read_clock(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

std::array<std::int64_t, 3> counts_of(const Traffic& traffic) {
  return {traffic.requests, traffic.retries, traffic.bytes};
}

}  // namespace

std::int64_t monotonic_ns() { return read_clock(CLOCK_MONOTONIC); }
std::int64_t thread_cpu_ns() { return read_clock(CLOCK_THREAD_CPUTIME_ID); }

void Meter::record_delivery(std::int64_t previous_ns, std::int64_t start_ns, std::int64_t end_ns,
                            std::int64_t samples, std::int64_t step, bool cold_start) {
  const std::int64_t wait = std::max<std::int64_t>(end_ns - start_ns, 1);
  samples_ += samples;
  ++batches_;
  wait_ns_ += wait;
  if (cold_start) first_wait_ns_ += wait;
  ++waits_[static_cast<std::size_t>(std::log2(wait) * buckets_per_doubling)];
  if (previous_ns != 0) {
    step_ns_ += start_ns - previous_ns;
    trace("step", previous_ns, start_ns, step - 1);
  }
  trace("wait", start_ns, end_ns, step);
}

void Meter::record_read(std::int64_t start_ns, std::int64_t start_cpu_ns, std::int64_t step) {
  const std::int64_t now = monotonic_ns();
  read_ns_ += now - start_ns;
  read_cpu_ns_ += thread_cpu_ns() - start_cpu_ns;
  trace("read", start_ns, now, step);
}

void Meter::record_assembly(std::int64_t start_ns, std::int64_t step) {
  const std::int64_t now = monotonic_ns();
  assemble_ns_ += now - start_ns;
  trace("assemble", start_ns, now, step);
}

void Meter::record_work(Work work, std::int64_t thread, std::int64_t start_ns, std::int64_t end_ns,
                        std::int64_t own_ns, std::int64_t step) {
  work_ns_.at(static_cast<int>(work)) += own_ns;
  trace(work_names.at(static_cast<int>(work)), start_ns, end_ns, step, thread);
}

void Meter::record_bytes(std::int64_t bytes, bool staged) {
  bytes_ += bytes;
  if (staged) staged_bytes_ += bytes;
}

void Meter::record_queue(std::int64_t ready) {
  queue_sum_ += ready;
  ++queue_looks_;
}

void Meter::watch(const std::shared_ptr<Traffic>& traffic) {
  const std::lock_guard lock(mutex_);
  watched_.try_emplace(traffic, counts_of(*traffic));
}

void Meter::trace(const char* name, std::int64_t start_ns, std::int64_t end_ns, std::int64_t step,
                  std::int64_t thread) {
  if (!tracing_) return;
  const std::lock_guard lock(mutex_);
  if (events_.size() < (1U << 18))
    events_.push_back({name, thread != 0 ? thread : syscall(SYS_gettid), start_ns, end_ns - start_ns, step});
}

std::vector<Meter::Event> Meter::take_events() {
  const std::lock_guard lock(mutex_);
  return std::exchange(events_, {});
}

double Meter::wait_quantile(double share) const {
  double left = share * static_cast<double>(batches_);
  for (std::size_t bucket = 0; bucket < waits_.size() && left > 0; ++bucket) {
    left -= static_cast<double>(waits_[bucket]);
    if (left <= 0) return std::exp2((static_cast<double>(bucket) + 0.5) / buckets_per_doubling) * 1e-9;
  }
  return 0;
}

std::map<std::string, double> Meter::counters() const {
  const auto count = [](const Counter& counter) { return static_cast<double>(counter); };
  const auto seconds = [&](const Counter& counter) { return count(counter) * 1e-9; };
  std::array<double, 3> remote{};
  const std::lock_guard lock(mutex_);
  for (const auto& [traffic, before] : watched_) {
    const auto now = counts_of(*traffic);
    for (std::size_t i = 0; i < now.size(); ++i) remote[i] += static_cast<double>(now[i] - before[i]);
  }
  std::map<std::string, double> found{
      {"samples", count(samples_)},
      {"requests", remote[0]},
      {"retries", remote[1]},
      {"bytes_fetched", remote[2]},
      {"batches", count(batches_)},
      {"bytes_read", count(bytes_)},
      {"staged_bytes_read", count(staged_bytes_)},
      {"bytes_read_for_delivered", count(delivered_read_bytes_)},
      {"bytes_delivered", count(needed_bytes_)},
      {"wait_seconds", seconds(wait_ns_)},
      {"first_wait_seconds", seconds(first_wait_ns_)},
      {"step_seconds", seconds(step_ns_)},
      {"wait_median_seconds", wait_quantile(0.5)},
      {"wait_p99_seconds", wait_quantile(0.99)},
      {"read_seconds", seconds(read_ns_)},
      {"read_cpu_seconds", seconds(read_cpu_ns_)},
      {"read_stall_seconds", seconds(stall_ns_)},
      {"assemble_seconds", seconds(assemble_ns_)},
      {"queue_depth", count(queue_sum_) / std::max(count(queue_looks_), 1.0)}};
  for (std::size_t work = 0; work < work_names.size(); ++work) {
    found[std::string(work_names[work]) + "_seconds"] = seconds(work_ns_[work]);
    found[std::string(work_names[work]) + "_wait_seconds"] = seconds(work_wait_ns_[work]);
  }
  return found;
}

}  // namespace fastshard
