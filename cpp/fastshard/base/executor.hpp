#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace fastshard {

// Runs CPU work on a fixed number of threads, the caller included: in a oneTBB arena of its own, or on
// plain threads where oneTBB is absent or, after a fork, may hang.
class Executor {
 public:
  // The executor's threads, as far as they are called to run `work` beside its owner. It must not throw.
  class Helpers {
   public:
    Helpers(Executor& executor, std::function<void()> work);
    Helpers(const Helpers&) = delete;
    Helpers& operator=(const Helpers&) = delete;
    ~Helpers() { dismiss(); }

    // Has `work` run once more, when a thread is free. That may be never, so the owner must work too.
    void call();
    // Waits for those at work. Those that have not begun never will.
    void dismiss();

   private:
    struct Shift;
    Executor& executor_;
    std::shared_ptr<Shift> shift_;
  };

  explicit Executor(int threads, bool may_share = true);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  const char* name() const;
  // Calls task(0) to task(count - 1), and rethrows the first exception once all have stopped.
  static void run(int threads, std::int64_t count, const std::function<void(std::int64_t)>& task);

 private:
  class Team;
  std::unique_ptr<Team> team_;
};

}  // namespace fastshard
