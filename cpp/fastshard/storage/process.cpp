#include "fastshard/storage/process.hpp"

#include <pthread.h>

#include <csignal>

namespace fastshard {
namespace {

std::atomic<int> depth = 0;
[[maybe_unused]] const int registered = pthread_atfork(nullptr, nullptr, [] { ++depth; });

}  // namespace

int fork_depth() { return depth.load(std::memory_order_relaxed); }

std::thread start_thread(const char* name, std::function<void()> body) {
  return std::thread([name, body = std::move(body)] {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault : {SIGBUS, SIGSEGV, SIGFPE, SIGILL, SIGPROF}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, nullptr);
    pthread_setname_np(pthread_self(), name);
    body();
  });
}

}  // namespace fastshard
