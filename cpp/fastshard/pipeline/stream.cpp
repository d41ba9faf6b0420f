#include "fastshard/pipeline/stream.hpp"

#include <cerrno>
#include <cmath>

namespace fastshard {

struct Stream::State {
  using Clock = std::chrono::steady_clock;
  State(std::shared_ptr<Pipeline> shared, const Route& route, bool supplied)
      : pipeline(std::move(shared)),
        schedule(route),
        maker(std::make_unique<BatchMaker>(*pipeline, route)),
        needs_targets(supplied) {}

  bool can_start() const { return schedule.has_next() && (!needs_targets || !targets.empty()); }
  // The producer sleeps until a whole group fits, so that small batches do not each cost a wake-up.
  bool has_room() const {
    const MemoryPlan& memory = pipeline->memory;
    return can_start() &&
           std::ssize(ready) + maker->requested() + memory.group <= std::max(memory.queue, memory.group);
  }
  bool is_needed() const { return !stopped && !error && (has_room() || maker->has_task(true)); }
  bool runs_low() const { return 2 * std::ssize(ready) <= pipeline->memory.queue; }
  bool must_wake() const { return asleep && !stopped && has_room() && (!napping || runs_low()); }

  void request_group() {
    const std::int64_t epoch = schedule.epoch();
    for (std::int64_t i = 0; i < pipeline->memory.group && can_start() && schedule.epoch() == epoch; ++i) {
      maker->request(schedule.next_batch(), needs_targets ? std::move(targets.front()) : Targets());
      if (needs_targets) targets.pop_front();
    }
  }

  // Does one task, and returns false if there is none. Helpers never wait for reads.
  bool work(std::unique_lock<std::mutex>& lock, bool may_wait, const Poll& poll = {}) {
    if (stopped || error) return false;
    while (has_room()) request_group();
    std::optional<BatchMaker::Task> task = maker->take(may_wait);
    if (!task) return false;
    // Other threads cost wake-ups and spinning, so they are left asleep while one keeps the queue full.
    // Each that finds work calls two more.
    const int absent = pipeline->options.threads - 1 - helping;
    const bool wants_help = (asleep || absent > 0) && (runs_low() || maker->solo_time() >= pace) &&
                            maker->is_worth_sharing() && maker->has_task(false);
    const bool wake = wants_help && std::exchange(asleep, false);
    const int called = wants_help ? std::min(absent, 2) : 0;
    helping += called;
    lock.unlock();
    if (wake) wanted.notify_one();
    for (int i = 0; i < called; ++i) helpers.call();
    maker->run(*task, poll);
    lock.lock();
    maker->finish(*task);
    if (const std::optional<std::int64_t> end = maker->collect(ready, error)) {
      lock.unlock();
      delivered.notify_all();
      maker->reader().release_before(*end);
      lock.lock();
    }
    return true;
  }

  void help() {
    std::unique_lock lock(mutex);
    while (work(lock, false)) {
    }
    --helping;
    if (asleep && is_needed()) wanted.notify_one();
  }

  // Waking a thread is a system call, and would be most of the time in next(). So the producer sets its own
  // alarm by the consumer's pace, and is woken only if that has passed or the queue runs low.
  void run_producer() {
    std::unique_lock lock(mutex);
    const auto woken = [&] {
      asleep = !stopped && !is_needed();
      return !asleep;
    };
    while (!stopped) {
      if (work(lock, true)) continue;
      napping = true;
      wanted.wait_until(lock, last_taken + pace * pipeline->memory.group + pace / 4, woken);
      napping = false;
      wait_for(wanted, lock, woken);
    }
    lock.unlock();
    helpers.dismiss();
    maker.reset();
    lock.lock();
    finished = true;
    delivered.notify_all();
  }

  Batch pop(std::unique_lock<std::mutex>& lock) {
    Batch batch = std::move(ready.front());
    ready.pop_front();
    pipeline->meter->record_cost(batch.read_bytes, batch.needed_bytes);
    if (!stopped && std::exchange(consumer_epoch, batch.epoch) != batch.epoch) {
      schedule.follow_consumer(batch.epoch);
      maker->reader().follow_consumer(batch.epoch);
    }
    const Clock::time_point now = Clock::now();
    pace = std::min<Clock::duration>(now - std::exchange(last_taken, now), std::chrono::seconds(10));
    const bool wake = must_wake();
    lock.unlock();
    if (wake) wanted.notify_one();
    return batch;
  }

  [[noreturn]] void time_out() {
    const FileInfo* file = maker->slowest_file();
    const std::string path =
        file != nullptr
            ? file->path
            : pipeline->assembler.collection().datasets()[0]->shards().files()[0].path + " or its neighbours";
    throw IoError(ETIMEDOUT, concat("No batch came within the timeout of ",
                                    std::llround(pipeline->options.timeout_seconds * 1000), " ms: reading ",
                                    path, " stalls. Check its file system, or raise timeout."));
  }

  const std::shared_ptr<Pipeline> pipeline;
  std::mutex mutex;
  std::condition_variable wanted;
  std::condition_variable delivered;
  Schedule schedule;
  std::unique_ptr<BatchMaker> maker;
  const bool needs_targets;
  std::deque<Targets> targets;
  std::deque<Batch> ready;
  std::exception_ptr error;
  Clock::time_point last_taken;
  Clock::duration pace{};  // Between the last two batches taken.
  std::optional<std::int64_t> consumer_epoch;
  Executor::Helpers helpers{pipeline->executor, [this] { help(); }};
  int helping = 0;      // At work, or called.
  bool asleep = false;  // The producer.
  bool napping = false;
  bool consumer_works = false;
  bool stopped = false;
  bool finished = false;
};

Stream::Stream(const std::shared_ptr<Pipeline>& pipeline, const Route& route, bool supplied_buffers)
    : state_(std::make_shared<State>(pipeline, route, supplied_buffers)) {
  if (route.plan && route.plan->order().samples != pipeline->assembler.collection().size()) {
    refuse("The plan is for ", route.plan->order().samples, " samples, and the data has ",
           pipeline->assembler.collection().size(), '.');
  }
  if ((route.plan ? route.plan->order().budget : nullptr) != pipeline->options.budget)
    refuse("A loader with a budget follows only its own plans, and another follows none with a budget.");
  if (pipeline->options.threads > 0)
    producer_ = start_thread("fs-assemble", [state = state_] { state->run_producer(); });
}

Stream::State& Stream::state() const {
  if (depth_ != fork_depth()) {
    throw std::runtime_error(
        "This iterator was made before a fork, and its threads stayed in the parent. "
        "Iterate over the loader again in this process.");
  }
  return *state_;
}

void Stream::feed(std::vector<std::int64_t> indices, std::int64_t epoch, std::int64_t step,
                  std::int64_t position) {
  State& state = this->state();
  const Pipeline& pipeline = *state.pipeline;
  const std::int64_t count = std::ssize(indices);
  for (const std::int64_t index : indices) pipeline.assembler.collection().checked(index_of(index));
  if (const std::int64_t bytes = count * pipeline.assembler.output_bytes();
      bytes >
      pipeline.memory.limit / (pipeline.memory.held + std::min<std::int64_t>(pipeline.memory.queue, 1))) {
    refuse("The sampler gave a batch of ", format_bytes(bytes),
           ", and the loader holds up to three within memory=", format_bytes(pipeline.memory.limit),
           ". Raise memory, or make smaller batches.");
  }
  const Span span{
      nullptr, std::make_shared<std::vector<std::int64_t>>(std::move(indices)), epoch, step, position, count,
      0};
  const std::lock_guard lock(state.mutex);
  if (state.stopped || !state.schedule.is_fed()) throw std::logic_error("This stream takes no indices.");
  state.schedule.feed(span);
  if (count > 0) state.maker->reader().feed(span);
  state.wanted.notify_one();
}

void Stream::supply_targets(Targets targets) {
  State& state = this->state();
  const std::lock_guard lock(state.mutex);
  state.targets.push_back(std::move(targets));
  if (state.must_wake()) state.wanted.notify_one();
}

std::optional<Batch> Stream::try_next() {
  State& state = this->state();
  std::unique_lock lock(state.mutex);
  if (state.ready.empty()) return std::nullopt;
  state.pipeline->meter->record_queue(std::ssize(state.ready));
  return state.pop(lock);
}

std::optional<Batch> Stream::next(const Poll& poll) {
  State& state = this->state();
  const std::chrono::duration<double> timeout(state.pipeline->options.timeout_seconds);
  constexpr std::chrono::milliseconds tick(50);
  std::chrono::milliseconds waited(0);  // Counted in ticks, so that time spent suspended is left out.
  std::unique_lock lock(state.mutex);
  state.pipeline->meter->record_queue(std::ssize(state.ready));
  while (state.ready.empty()) {
    if (state.stopped) throw std::runtime_error("The loader was closed. Iterate over it again.");
    if (state.error) std::rethrow_exception(state.error);
    if (state.maker->requested() == 0 && !state.can_start()) return std::nullopt;
    if (state.pipeline->options.threads == 0) {
      state.consumer_works = true;
      state.work(lock, true, poll);
      state.consumer_works = false;
    } else if (state.delivered.wait_for(lock, tick) == std::cv_status::timeout && !state.stopped) {
      if (timeout.count() > 0 && waited >= timeout && state.ready.empty()) state.time_out();
      waited += tick;
      lock.unlock();
      if (poll) poll();
      lock.lock();
    }
  }
  return state.pop(lock);
}

bool Stream::failed() const {
  State& state = this->state();
  const std::lock_guard lock(state.mutex);
  return state.error || state.stopped;
}

bool Stream::close() {
  if (depth_ != fork_depth()) {
    leak(std::move(state_));
    leak(std::move(producer_));
    return true;
  }
  State& state = *state_;
  std::unique_lock lock(state.mutex);
  if (std::exchange(state.stopped, true)) return state.finished;
  state.maker->reader().stop();
  state.wanted.notify_all();
  state.delivered.notify_all();
  if (producer_.joinable()) {
    state.delivered.wait_for(lock, std::chrono::seconds(1), [&] { return state.finished; });
    state.finished ? producer_.join() : producer_.detach();
  } else if (!state.consumer_works) {
    state.maker.reset();
    state.finished = true;
  }
  state.ready.clear();
  state.targets.clear();
  return state.finished;
}

}  // namespace fastshard
