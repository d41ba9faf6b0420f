#include "fastshard/base/executor.hpp"

#include <algorithm>
#include <mutex>
#include <vector>

#include "fastshard/base/thread_set.hpp"

#ifdef FASTSHARD_HAS_TBB
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/version.h>
#endif

namespace fastshard {

class Executor::Team {
 public:
  virtual ~Team() = default;
  virtual const char* name() const = 0;
  // Runs `work` in the caller and in up to `members - 1` other threads. It must not throw.
  virtual void run(int members, const std::function<void()>& work) = 0;
};

namespace {

class PlainTeam : public Executor::Team {
 public:
  ~PlainTeam() override {
    {
      const std::lock_guard lock(mutex_);
      stop_ = true;
    }
    wanted_.notify_all();
  }

  const char* name() const override { return "plain threads"; }

  void run(int members, const std::function<void()>& work) override {
    std::unique_lock lock(mutex_);
    if (work_ != nullptr) {  // Another stream has the team.
      lock.unlock();
      work();
      return;
    }
    while (threads_.running() < members - 1)
      threads_.start("fs-work", mutex_, [this](std::unique_lock<std::mutex>& held) { serve(held); });
    work_ = &work;
    vacancies_ = members - 1;
    lock.unlock();
    wanted_.notify_all();
    work();
    lock.lock();
    vacancies_ = 0;
    wait_for(finished_, lock, [&] { return busy_ == 0; });
    work_ = nullptr;
  }

 private:
  void serve(std::unique_lock<std::mutex>& lock) {
    while (wanted_.wait_for(lock, ThreadSet::idle_time, [&] { return stop_ || vacancies_ > 0; }) && !stop_) {
      --vacancies_;
      ++busy_;
      lock.unlock();
      (*work_)();
      lock.lock();
      if (--busy_ == 0) finished_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable wanted_;
  std::condition_variable finished_;
  const std::function<void()>* work_ = nullptr;
  int vacancies_ = 0;
  int busy_ = 0;
  bool stop_ = false;
  ThreadSet threads_;  // Last, so that they have left before the rest goes.
};

#ifdef FASTSHARD_HAS_TBB
class ArenaTeam : public Executor::Team {
 public:
  // oneTBB prints a warning if asked for more threads than it has.
  explicit ArenaTeam(int threads) : arena_(std::min(threads, tbb::this_task_arena::max_concurrency())) {}

  const char* name() const override { return "oneTBB"; }

  void run(int members, const std::function<void()>& work) override {
    arena_.execute([&] { tbb::parallel_for(0, members, [&](int) { work(); }, tbb::simple_partitioner()); });
  }

 private:
  tbb::task_arena arena_;
};
#endif

}  // namespace

Executor::Executor(int threads) : threads_(std::max(threads, 1)) {
#ifdef FASTSHARD_HAS_TBB
  if (threads > 1 && fork_depth() == 0) team_ = std::make_unique<ArenaTeam>(threads);
#endif
  if (!team_) team_ = std::make_unique<PlainTeam>();
}

Executor::~Executor() = default;

const char* Executor::name() const { return team_->name(); }

void Executor::run(std::int64_t count, const std::function<void(std::int64_t)>& task) {
  std::atomic<std::int64_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr error;
  const std::function<void()> work = [&] {
    try {
      for (std::int64_t i = next++; i < count && !failed; i = next++) task(i);
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  };
  const auto members = static_cast<int>(std::min<std::int64_t>(threads_, count));
  members > 1 ? team_->run(members, work) : work();
  if (error) std::rethrow_exception(error);
}

}  // namespace fastshard
