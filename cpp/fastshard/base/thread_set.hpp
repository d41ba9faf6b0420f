#pragma once

#include <list>

#include "fastshard/base/process.hpp"

namespace fastshard {

// Threads that are started on demand and leave when idle. Its owner's lock guards it.
class ThreadSet {
 public:
  static constexpr std::chrono::milliseconds idle_time{1000};

  ThreadSet() = default;
  ThreadSet(const ThreadSet&) = delete;
  ThreadSet& operator=(const ThreadSet&) = delete;
  // Waits for the threads, so the owner must have told them to leave, and must not hold its lock.
  ~ThreadSet() {
    for (Member& member : members_) member.thread.join();
  }

  std::int64_t running() const { return running_; }

  // `body` gets `mutex` locked, and returns with it locked.
  void start(const char* name, std::mutex& mutex, std::function<void(std::unique_lock<std::mutex>&)> body) {
    members_.remove_if([](Member& member) {
      if (member.left) member.thread.join();
      return member.left;
    });
    std::list<Member> added(1);  // Apart, since starting a thread can fail.
    added.front().thread =
        start_thread(name, [this, &mutex, body = std::move(body), member = &added.front()] {
          std::unique_lock lock(mutex);
          body(lock);
          member->left = true;
          --running_;
        });
    members_.splice(members_.end(), added);
    ++running_;
  }

 private:
  struct Member {
    std::thread thread;
    bool left = false;
  };

  std::list<Member> members_;
  std::int64_t running_ = 0;
};

}  // namespace fastshard
