#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace fastshard {

// Runs CPU work on a fixed number of threads, the caller included: in a oneTBB arena of its own, or on
// plain threads where oneTBB is absent or, after a fork, may hang.
class Executor {
 public:
  explicit Executor(int threads);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  const char* name() const;
  // Calls task(0) to task(count - 1), and rethrows the first exception once all have stopped.
  void run(std::int64_t count, const std::function<void(std::int64_t)>& task);

  class Team;

 private:
  std::unique_ptr<Team> team_;
  int threads_;
};

}  // namespace fastshard
