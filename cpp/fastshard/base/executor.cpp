#include "fastshard/base/executor.hpp"

#include <algorithm>
#include <deque>
#include <mutex>

#include "fastshard/base/thread_set.hpp"

#ifdef FASTSHARD_HAS_TBB
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>
#endif

namespace fastshard {

class Executor::Team {
 public:
  explicit Team(int threads) : most_(threads - 1) {
#ifdef FASTSHARD_HAS_TBB
    if (threads == 1 || fork_depth() > 0) return;
    // oneTBB prints a warning if asked for more threads than it has.
    const auto cores = tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism);
    const auto arena = std::make_shared<tbb::task_arena>(std::min(threads, static_cast<int>(cores)));
    enqueue_in_arena_ = [arena](std::function<void()> work) { arena->enqueue(std::move(work)); };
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

Executor::Executor(int threads) : threads_(std::max(threads, 1)), team_(std::make_unique<Team>(threads_)) {}

Executor::~Executor() = default;

const char* Executor::name() const { return team_->name(); }

void Executor::run(std::int64_t count, const std::function<void(std::int64_t)>& task) {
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
  Helpers helpers(*this, work);
  for (std::int64_t i = 1; i < std::min<std::int64_t>(threads_, count); ++i) helpers.call();
  work();
  helpers.dismiss();
  if (error) std::rethrow_exception(error);
}

}  // namespace fastshard
