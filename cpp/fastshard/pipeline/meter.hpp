#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace fastshard {

struct Traffic;

std::int64_t monotonic_ns();
std::int64_t thread_cpu_ns();

// Where a loader's time goes. Thread-safe.
class Meter {
 public:
  struct Event {
    const char* name;
    std::int64_t thread;
    std::int64_t start_ns;
    std::int64_t duration_ns;
    std::int64_t step;
  };

  // Python's share in a batch. `fetch` is a dataset's own code.
  enum class Work : std::uint8_t { fetch, map, transform };

  // The consumer got a batch. It last returned from asking at `previous_ns`; 0 if this is a pass's first.
  void record_delivery(std::int64_t previous_ns, std::int64_t start_ns, std::int64_t end_ns,
                       std::int64_t samples, std::int64_t step, bool cold_start);
  void record_read(std::int64_t start_ns, std::int64_t start_cpu_ns, std::int64_t step);
  void record_assembly(std::int64_t start_ns, std::int64_t step);
  // It is traced from `start_ns` to `end_ns`, of which `own_ns` were its own.
  void record_work(Work work, std::int64_t thread, std::int64_t start_ns, std::int64_t end_ns,
                   std::int64_t own_ns, std::int64_t step);
  void record_wait_for(Work work, std::int64_t ns) { work_wait_ns_.at(static_cast<int>(work)) += ns; }
  void record_stall(std::int64_t ns) { stall_ns_ += ns > 0 ? ns : 0; }
  void record_bytes(std::int64_t bytes, bool staged);
  // Of a batch that leaves the queue, so that what is only read ahead counts on neither side.
  void record_cost(std::int64_t read_bytes, std::int64_t needed_bytes) {
    delivered_read_bytes_ += read_bytes;
    needed_bytes_ += needed_bytes;
  }
  void record_queue(std::int64_t ready);
  // Counts a dataset's requests to its object store from now on.
  void watch(const std::shared_ptr<Traffic>& traffic);

  std::map<std::string, double> counters() const;
  void set_tracing(bool enabled) { tracing_ = enabled; }
  // Events beyond 2^18 since the last call are dropped.
  std::vector<Event> take_events();

 private:
  using Counter = std::atomic<std::int64_t>;
  static constexpr int buckets_per_doubling = 8;

  void trace(const char* name, std::int64_t start_ns, std::int64_t end_ns, std::int64_t step,
             std::int64_t thread = 0);
  double wait_quantile(double share) const;

  Counter samples_ = 0, batches_ = 0, bytes_ = 0, staged_bytes_ = 0;
  Counter delivered_read_bytes_ = 0, needed_bytes_ = 0;
  Counter wait_ns_ = 0, first_wait_ns_ = 0, step_ns_ = 0;
  Counter read_ns_ = 0, read_cpu_ns_ = 0, stall_ns_ = 0, assemble_ns_ = 0;
  std::array<Counter, 3> work_ns_{}, work_wait_ns_{};
  Counter queue_sum_ = 0, queue_looks_ = 0;
  std::array<Counter, 64 * buckets_per_doubling> waits_{};
  std::atomic<bool> tracing_ = false;
  mutable std::mutex mutex_;
  std::map<std::shared_ptr<Traffic>, std::array<std::int64_t, 3>> watched_;  // With its counts until then.
  std::vector<Event> events_;
};

}  // namespace fastshard
