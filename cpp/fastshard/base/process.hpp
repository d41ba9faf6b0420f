#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <thread>

namespace fastshard {

// Called now and then by a thread that waits. It may throw, which is how Ctrl-C gets through.
using Poll = std::function<void()>;

// 0 in the process that loaded the library, and one more in each forked descendant.
int fork_depth();

// Makes this thread take no asynchronous signal, so that those reach the application's own threads.
void enter_background();
// Starts such a thread.
std::thread start_thread(const char* name, std::function<void()> body);

// condition_variable::wait needs GLIBCXX_3.4.30, which older conda environments lack. Timed waits do not.
template <class Predicate>
void wait_for(std::condition_variable& changed, std::unique_lock<std::mutex>& lock, Predicate ready) {
  while (!changed.wait_for(lock, std::chrono::hours(1), ready)) {
  }
}

// For what came through a fork: its threads are gone and its locks may be held, so it is never destroyed.
template <class T>
void leak(T inherited) {
  union Undying {
    explicit Undying(T&& given) : value(std::move(given)) {}
    ~Undying() {}  // NOLINT(modernize-use-equals-default): that would delete it.
    T value;
  } const kept(std::move(inherited));
}

// A lazily made object that each process has its own of. One inherited through fork is leaked.
template <class T>
class PerProcess {
 public:
  PerProcess() = default;
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;
  ~PerProcess() {
    if (Slot* slot = slot_.load(); slot != nullptr && slot->depth == fork_depth()) delete slot;
  }

  template <class... Arguments>
  T& get(const Arguments&... arguments) {
    Slot* slot = slot_.load();
    if (slot != nullptr && slot->depth == fork_depth()) return slot->value;
    auto fresh = std::make_unique<Slot>(arguments...);
    return slot_.compare_exchange_strong(slot, fresh.get()) ? fresh.release()->value : slot->value;
  }

 private:
  struct Slot {
    template <class... Arguments>
    explicit Slot(const Arguments&... arguments) : value(arguments...) {}
    int depth = fork_depth();
    T value;
  };
  std::atomic<Slot*> slot_ = nullptr;
};

}  // namespace fastshard
