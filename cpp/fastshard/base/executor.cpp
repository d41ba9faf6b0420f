#include "fastshard/base/executor.hpp"

#include <algorithm>
#include <deque>
#include <mutex>

#include "fastshard/base/thread_set.hpp"

#ifdef FASTSHARD_HAS_TBB
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>
#include <sched.h>
#include <sys/resource.h>
#endif

namespace fastshard {

class Executor::Team {
 public:
  Team(int threads, [[maybe_unused]] bool may_share) : most_(threads - 1) {
#ifdef FASTSHARD_HAS_TBB
    // oneTBB ends the process if it cannot start a thread.
    rlimit limit{};
    const bool scarce = getrlimit(RLIMIT_NPROC, &limit) == 0 && limit.rlim_cur <= 8192;
    if (!may_share || threads == 1 || fork_depth() > 0 || scarce) return;
    // It prints a warning if asked for more threads than it has.
    const auto cores = tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism);
    const auto arena = std::make_shared<tbb::task_arena>(std::min(threads, static_cast<int>(cores)));
    cpu_set_t cpus{};
    sched_getaffinity(0, sizeof cpus, &cpus);
    enqueue_in_arena_ = [arena, cpus](std::function<void()> work) {
      // Its threads serve the whole process, and keep the CPUs and the signals that they began with.
      arena->enqueue([cpus, work = std::move(work)] {
        thread_local cpu_set_t own{};
        if (!CPU_EQUAL(&own, &cpus)) {
          enter_background();
          sched_setaffinity(0, sizeof cpus, &(own = cpus));
        }
        work();
      });
    };
#endif
  }
  ~Team() {
    const std::lock_guard lock(mutex_);
    stop_ = true;
    wanted_.notify_all();
  }

  const char* name() const { return enqueue_in_arena_ ? "oneTBB" : "plain threads"; }

  void enqueue(std::function<void()> work) {
    if (enqueue_in_arena_) return enqueue_in_arena_(std::move(work));
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(work));
    wanted_.notify_one();
    if (threads_.running() < std::min(busy_ + std::ssize(queue_), most_))
      threads_.start("fs-work", mutex_, [this](std::unique_lock<std::mutex>& held) { serve(held); });
  }

 private:
  void serve(std::unique_lock<std::mutex>& lock) {
    while (wanted_.wait_for(lock, ThreadSet::idle_time, [&] { return stop_ || !queue_.empty(); }) && !stop_) {
      const std::function<void()> work = std::move(queue_.front());
      queue_.pop_front();
      ++busy_;
      lock.unlock();
      work();
      lock.lock();
      --busy_;
    }
  }

  std::function<void(std::function<void()>)> enqueue_in_arena_;  // Without it, the rest serves.
  const std::int64_t most_;
  std::mutex mutex_;
  std::condition_variable wanted_;
  std::deque<std::function<void()>> queue_;
  std::int64_t busy_ = 0;
  bool stop_ = false;
  ThreadSet threads_;  // Last, so that they have left before the rest goes.
};

// It outlives its owner while calls are queued, and so must own nothing of the owner's.
struct Executor::Helpers::Shift {
  void serve() {
    std::unique_lock lock(mutex);
    if (dismissed) return;
    ++working;
    lock.unlock();
    work();
    lock.lock();
    if (--working == 0) left.notify_all();
  }

  std::function<void()> work;
  std::mutex mutex;
  std::condition_variable left;
  int working = 0;
  bool dismissed = false;
};

Executor::Helpers::Helpers(Executor& executor, std::function<void()> work)
    : executor_(executor), shift_(std::make_shared<Shift>()) {
  shift_->work = std::move(work);
}

void Executor::Helpers::call() {
  try {
    executor_.team_->enqueue([shift = shift_] { shift->serve(); });
  } catch (const std::exception&) {
    return;  // No more threads are to be had, and the others can do the work.
  }
}

void Executor::Helpers::dismiss() {
  std::unique_lock lock(shift_->mutex);
  shift_->dismissed = true;
  wait_for(shift_->left, lock, [&] { return shift_->working == 0; });
}

Executor::Executor(int threads, bool may_share)
    : team_(std::make_unique<Team>(std::max(threads, 1), may_share)) {}

Executor::~Executor() = default;

const char* Executor::name() const { return team_->name(); }

void Executor::run(int threads, std::int64_t count, const std::function<void(std::int64_t)>& task) {
  std::atomic<std::int64_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr error;
  const auto work = [&] {
    try {
      for (std::int64_t i = next++; i < count && !failed; i = next++) task(i);
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  };
  Executor plain(threads, false);  // Long tasks would keep oneTBB's threads from the loaders.
  Helpers helpers(plain, work);
  for (std::int64_t i = 1; i < std::min<std::int64_t>(threads, count); ++i) helpers.call();
  work();
  helpers.dismiss();
  if (error) std::rethrow_exception(error);
}

}  // namespace fastshard
