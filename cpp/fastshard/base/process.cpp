#include "fastshard/base/process.hpp"

#include <pthread.h>
#include <sched.h>

#include <csignal>

namespace fastshard {
namespace {

std::atomic<int> depth = 0;
[[maybe_unused]] const int registered = pthread_atfork(nullptr, nullptr, [] { ++depth; });

}  // namespace

int fork_depth() { return depth.load(std::memory_order_relaxed); }

void enter_background() {
  sigset_t blocked;
  sigfillset(&blocked);
  for (const int fault : {SIGBUS, SIGSEGV, SIGFPE, SIGILL, SIGPROF}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, nullptr);
  // Same share of the CPU, but on waking it does not push the training thread off its core.
  const sched_param priority{};
  if (sched_getscheduler(0) == SCHED_OTHER) sched_setscheduler(0, SCHED_BATCH, &priority);
}

std::thread start_thread(const char* name, std::function<void()> body) {
  return std::thread([name, body = std::move(body)] {
    enter_background();
    pthread_setname_np(pthread_self(), name);
    body();
  });
}

}  // namespace fastshard
