// Streams that run their work as late as the rules allow, so that a missing event gives a wrong result.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <vector>

namespace fastshard::fake_gpu {

struct Stream;

// The work of a stream so far.
struct Mark {
  std::shared_ptr<Stream> stream;
  std::size_t end = 0;

  bool is_reached() const;
  void reach() const;
};

struct Stream : std::enable_shared_from_this<Stream> {
  struct Work {
    Mark awaited;
    std::function<void()> run;
  };

  Mark mark() { return {shared_from_this(), done + queue.size()}; }
  void step() {
    const Work work = std::move(queue.front());
    work.awaited.reach();
    if (work.run) work.run();
    queue.pop_front();
    ++done;
  }
  // As far as it can without any other stream.
  void hurry() {
    while (!queue.empty() && queue.front().awaited.is_reached()) step();
  }

  std::deque<Work> queue;
  std::size_t done = 0;
  bool is_callers = false;  // And not made through the driver.
  bool captures = false;
};

inline bool Mark::is_reached() const { return !stream || stream->done >= end; }

inline void Mark::reach() const {
  while (!is_reached()) stream->step();
}

}  // namespace fastshard::fake_gpu
