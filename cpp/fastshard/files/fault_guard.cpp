#include "fastshard/files/fault_guard.hpp"

#include <atomic>
#include <csetjmp>
#include <csignal>

namespace fastshard {
namespace {

struct Guard {
  sigjmp_buf resume;
  const void* volatile address;
};

thread_local Guard* volatile active = nullptr;
std::atomic<void (*)(int, siginfo_t*, void*)> previous_action = nullptr;
std::atomic<void (*)(int)> previous_handler = nullptr;
std::atomic<bool> chained = false;

void on_bus_error(int signal_number, siginfo_t* info, void* context) {
  if (Guard* guard = active; guard != nullptr && info->si_code > 0) {
    guard->address = info->si_addr;
    // A handler that wraps ours, as ThreadSanitizer's does, may have blocked signals. The jump would leave
    // them so, and a fault while SIGBUS is blocked ends the process.
    pthread_sigmask(SIG_SETMASK, &static_cast<const ucontext_t*>(context)->uc_sigmask, nullptr);
    siglongjmp(guard->resume, 1);
  }
  // The previous handler may itself chain to this one, so it gets one turn only.
  if (!chained.exchange(true)) {
    if (auto* action = previous_action.load()) action(signal_number, info, context);
    if (auto* handler = previous_handler.load()) handler(signal_number);
    if (previous_action.load() != nullptr || previous_handler.load() != nullptr) return;
  }
  signal(signal_number, SIG_DFL);
  raise(signal_number);
}

}  // namespace

void arm_fault_guard() {
  struct sigaction found{};
  sigaction(SIGBUS, nullptr, &found);
  if (found.sa_sigaction == on_bus_error) return;
  const bool with_info = (found.sa_flags & SA_SIGINFO) != 0;
  const bool is_function = found.sa_handler != SIG_DFL && found.sa_handler != SIG_IGN;
  previous_action = is_function && with_info ? found.sa_sigaction : nullptr;
  previous_handler = is_function && !with_info ? found.sa_handler : nullptr;
  struct sigaction ours{};
  ours.sa_sigaction = on_bus_error;
  ours.sa_flags = SA_SIGINFO | SA_NODEFER;
  sigaction(SIGBUS, &ours, nullptr);
}

const void* detail::run_guarded(void (*body)(const void*), const void* context) {
  Guard guard;
  guard.address = nullptr;
  if (sigsetjmp(guard.resume, 0) == 0) {
    active = &guard;
    try {
      body(context);
    } catch (...) {  // Resampling grows its scratch memory as it goes.
      active = nullptr;
      throw;
    }
  }
  active = nullptr;
  return guard.address;
}

}  // namespace fastshard
