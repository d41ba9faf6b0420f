#include "fastshard/base/parallel.hpp"

#include <mutex>
#include <vector>

namespace fastshard {
namespace {

// Shared with the threads, which may outlive an interrupted caller.
struct SharedItems {
  void run() {
    for (std::int64_t item = 0; !stop && (item = next++) < count;) {
      try {
        work(item, abandoned);
      } catch (...) {
        const std::lock_guard lock(mutex);
        if (!error || item < failed) std::tie(error, failed) = std::pair(std::current_exception(), item);
        stop = true;
      }
    }
    const std::lock_guard lock(mutex);
    --running;
    finished.notify_all();
  }

  std::int64_t count = 0;
  ItemWork work;
  std::atomic<std::int64_t> next = 0;
  std::atomic<bool> stop = false;
  std::atomic<bool> abandoned = false;
  std::mutex mutex;
  std::condition_variable finished;
  std::int64_t running = 0;
  std::exception_ptr error;
  std::int64_t failed = 0;
};

}  // namespace

void in_parallel(std::int64_t count, std::int64_t threads, ItemWork work, const Poll& poll) {
  const auto items = std::make_shared<SharedItems>();
  items->count = count;
  items->work = std::move(work);
  items->running = threads = std::min(threads, count);
  std::vector<std::thread> started;
  try {
    while (std::ssize(started) < threads)
      started.push_back(start_thread("fs-scan", [items] { items->run(); }));
    while (true) {
      std::unique_lock lock(items->mutex);
      if (items->finished.wait_for(lock, std::chrono::milliseconds(100), [&] { return items->running == 0; }))
        break;
      lock.unlock();
      if (poll) poll();
    }
  } catch (...) {
    items->stop = items->abandoned = true;
    for (std::thread& thread : started) thread.detach();
    throw;
  }
  for (std::thread& thread : started) thread.join();
  if (items->error) std::rethrow_exception(items->error);
}

}  // namespace fastshard
