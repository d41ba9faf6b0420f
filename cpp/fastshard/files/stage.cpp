#include "fastshard/files/stage.hpp"

#include <algorithm>
#include <deque>
#include <mutex>

#include "fastshard/base/process.hpp"
#include "fastshard/files/remote.hpp"
#include "fastshard/files/stage_folder.hpp"

namespace fastshard {

struct Stage::State {
  State(const std::vector<FileInfo>& sources, const std::vector<std::int64_t>& wanted_files,
        StageOptions given)
      : files(sources),
        options(std::move(given)),
        wanted(std::ssize(wanted_files)),
        copies(files.size()),
        checked(files.size()),
        waiting(wanted_files.begin(), wanted_files.end()) {}

  void run() {
    const std::int64_t copiers = remote ? std::min(wanted, remote_requests) : 4;
    std::vector<std::thread> helpers;
    try {
      const StageFolder folder(options.folder, options.limit);
      folder.tidy(files);
      if (remote) find_copies(folder);
      const auto work = [this, folder] {
        const StopWaiting stoppable(stop);
        while (copy_next(folder)) {
        }
      };
      while (std::ssize(helpers) < copiers - 1) helpers.push_back(start_thread("fs-stage", work));
      work();
    } catch (const std::exception& error) {
      note(error.what());
    }
    for (std::thread& helper : helpers) helper.join();
    finished = searched = true;
  }

  void accept(const StageFolder& folder, std::int64_t file) {
    const std::string path = folder.path_of(files[file]);
    copies[file] = {path, stamp_of(path), files[file].id};
    staged_bytes += files[file].stamp.size;
    checked[file] = 1;
    ++staged_files;
  }

  // Before any is fetched, and before the loader would ask the store for what is here already.
  void find_copies(const StageFolder& folder) {
    std::erase_if(waiting, [&](std::int64_t file) {
      if (!folder.holds(files[file])) return false;
      accept(folder, file);
      return true;
    });
    searched = true;
  }

  bool copy_next(const StageFolder& folder) {
    std::unique_lock lock(mutex);
    if (stop || waiting.empty()) return false;
    const std::int64_t file = waiting.front();
    waiting.pop_front();
    lock.unlock();
    try {
      const std::int64_t requests =
          std::clamp<std::int64_t>(remote_requests / wanted, 1, max_requests_of_a_read);
      const StageFolder::Outcome outcome = folder.copy(files[file], stop, copied_bytes, requests);
      if (outcome == StageFolder::Outcome::present) {
        accept(folder, file);
      } else if (outcome == StageFolder::Outcome::no_room) {
        note(concat("There is no room for all the files in ", options.folder, '.'));
      } else if (outcome == StageFolder::Outcome::in_progress_elsewhere) {
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
        lock.lock();
        waiting.push_back(file);
      }
    } catch (const std::exception& error) {
      note(error.what());
    }
    return true;
  }

  void note(const std::string& reason) {
    const std::lock_guard lock(mutex);
    if (problem.empty()) problem = reason;
  }

  static constexpr std::int64_t remote_requests = 16;

  const std::vector<FileInfo> files;
  const bool remote = std::ranges::any_of(files, [](const FileInfo& file) { return file.remote != nullptr; });
  const StageOptions options;
  const std::int64_t wanted;
  std::vector<FileInfo> copies;
  std::vector<std::atomic<int>> checked;  // The round in which the source was last seen; 0 without a copy.
  std::atomic<int> round = 1;
  std::atomic<std::int64_t> staged_files = 0;
  std::atomic<std::int64_t> staged_bytes = 0;
  std::atomic<std::int64_t> copied_bytes = 0;
  std::atomic<bool> stop = false;
  std::atomic<bool> finished = false;
  std::atomic<bool> searched = !remote;
  std::mutex mutex;
  std::deque<std::int64_t> waiting;
  std::string problem;
};

Stage::Stage(const std::vector<FileInfo>& files, const std::vector<std::int64_t>& wanted,
             const StageOptions& options)
    : state_(std::make_shared<State>(files, wanted, options)) {
  start_thread("fs-stage", [state = state_] { state->run(); }).detach();
  for (int waits = 0; !state_->searched && waits < 500; ++waits)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

Stage::~Stage() { state_->stop = true; }

bool Stage::has(std::int64_t file) const {
  int checked = state_->checked[file];
  if (checked == 0) return false;
  if (const int round = state_->round; checked != round && !state_->files[file].remote) {
    const FileInfo& source = state_->files[file];
    retry_transient([&] { require_unchanged(source, stamp_of(source.path)); });
    state_->checked[file].compare_exchange_strong(checked, round);
  }
  return true;
}

bool Stage::has_all() const { return state_->staged_files == state_->wanted; }

FileInfo Stage::copy_of(std::int64_t file) const { return state_->copies[file]; }

void Stage::recheck() { ++state_->round; }

void Stage::distrust(std::int64_t file, const std::string& reason) {
  if (state_->checked[file].exchange(0) == 0) return;
  --state_->staged_files;
  state_->staged_bytes -= state_->files[file].stamp.size;
  state_->note(reason);
}

StageProgress Stage::progress() const {
  const bool finished = state_->finished;
  const std::lock_guard lock(state_->mutex);
  return {state_->wanted, state_->staged_files, state_->staged_bytes, state_->copied_bytes,
          finished,       state_->problem};
}

}  // namespace fastshard
