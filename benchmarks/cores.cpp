// Simulates many cores on few: the real loader, with its work replaced by sleeps of the measured lengths.
//
// This file defines Assembler::assemble and codec::decode, and the linker takes those in place of the core's.
// Everything else runs as it is. So that sleeps are long enough to be exact, all time is stretched by one
// factor, also that of the real code: before each lock and unlock, a thread sleeps for the CPU time that it
// has used since the last, times the factor. Memory bandwidth and distant caches are not simulated.
#include <pthread.h>
#include <sys/prctl.h>

#include <cstdio>

#include "../cpp/tests/shards.hpp"
#include "fastshard/chunks/description.hpp"

#ifdef FASTSHARD_HAS_TBB
#include <oneapi/tbb/global_control.h>
#endif

int real_lock(pthread_mutex_t*) asm("__real_pthread_mutex_lock");
int real_unlock(pthread_mutex_t*) asm("__real_pthread_mutex_unlock");
int real_wait(pthread_cond_t*, pthread_mutex_t*, clockid_t,
              const timespec*) asm("__real_pthread_cond_clockwait");
int slow_lock(pthread_mutex_t* mutex) asm("__wrap_pthread_mutex_lock");
int slow_unlock(pthread_mutex_t* mutex) asm("__wrap_pthread_mutex_unlock");
int slow_wait(pthread_cond_t* changed, pthread_mutex_t* mutex, clockid_t clock,
              const timespec* end) asm("__wrap_pthread_cond_clockwait");
int keep_policy() asm("__wrap_sched_setscheduler");
int slow_yield() asm("__wrap_sched_yield");
int slow_sleep(const timespec* length, timespec* left) asm("__wrap_nanosleep");

namespace fastshard {
namespace {

// Lengths are in nanoseconds, of one thread's CPU time on an AMD EPYC.
constexpr std::int64_t stretch = 150;
constexpr std::int64_t waking = 50'000;  // Also the most that oneTBB's idle spinning is counted as.
constexpr std::int64_t next_call = 15'000;

struct Workload {
  const char* name;
  Shape row;  // Of 4-byte elements.
  std::int64_t batch_size;
  std::int64_t sample;        // To make one that draws nothing costly.
  std::int64_t decoding = 0;  // Of a chunk.
  Shape chunk = {};
  bool nnunet = false;
  double seconds = 3;  // Of a run, after a third as much to warm up.
};

// A patch and its mask are 12 MiB, and take 9.2 ms on average. Their steps are drawn.
constexpr std::int64_t warping = 8'400'000;
constexpr std::int64_t jitter_phase = 1'030'000;
constexpr std::uint64_t warped_percent = 36;
constexpr std::uint64_t jittered_percent = 70;
constexpr int jitter_phases = 6;

// Set before a run's threads start.
const Workload* workload = nullptr;
std::int64_t window_start = 0;
std::int64_t window_end = 0;
std::int64_t clock_cost = 0;
std::atomic<bool> simulating = false;
std::atomic<std::int64_t> worked = 0;  // Within the window.

thread_local std::int64_t cpu_mark = 0;
thread_local std::int64_t overslept = 0;
thread_local bool in_work = false;  // Then the measured lengths cover all but the locks.

void pause_for(std::int64_t ns) {
  const timespec length{ns / 1'000'000'000, ns % 1'000'000'000};
  if (ns > 0) clock_nanosleep(CLOCK_MONOTONIC, 0, &length, nullptr);
  cpu_mark = thread_cpu_ns();
}

void stretch_real_code() {
  if (simulating) pause_for(std::min(thread_cpu_ns() - cpu_mark - clock_cost, waking) * (stretch - 1));
}

void work_for(std::int64_t ns) {
  if (!simulating) return;
  const std::int64_t start = monotonic_ns() - overslept;
  const std::int64_t end = start + ns * stretch;
  worked += std::max<std::int64_t>(std::min(end, window_end) - std::max(start, window_start), 0);
  pause_for(end - monotonic_ns());
  overslept = monotonic_ns() - end;
}

// A jittered sample is made in phases, and its threads wait for each other after each.
void make_patch(const Assembly& assembly, std::int64_t at) {
  const std::uint64_t bits = derive_key(assembly.picks.epoch_key, assembly.picks.indices[at]);
  const std::int64_t moving = workload->sample + (bits % 100 < warped_percent ? warping : 0);
  if ((bits >> 32) % 100 >= jittered_percent) return work_for(moving / assembly.portion.count);
  if (assembly.crew == nullptr && assembly.portion.index > 0) return;
  std::byte memory{};
  Crew::Seat seat(assembly.crew, assembly.portion.count, &memory, 1);
  for (int phase = 0; phase <= jitter_phases; ++phase)
    seat.each(seat.size(),
              [&](std::int64_t) { work_for((phase == 0 ? moving : jitter_phase) / seat.size()); });
}

// Far more chunks than a loader can keep, which all have the same few stored bytes.
Collection chunked(const testing::NumberedShards& shards) {
  const auto array = std::make_shared<chunks::Description>();
  array->path = shards.paths[0];
  array->info.dtype = DType::float32;
  array->info.item_size = 4;
  array->info.shape = workload->row;
  array->info.shape.insert(array->info.shape.begin(), (std::int64_t{8} << 30) / element_count(workload->row));
  array->info.strides = dense_strides(workload->chunk, 4);
  const std::int64_t count = element_count(array->info.shape) / element_count(workload->chunk);
  array->chunking = {.piece = workload->chunk,
                     .chunk = workload->chunk,
                     .filters = {{codec::Codec::zstd}},
                     .bytes = 4 * element_count(workload->chunk)};
  array->chunking->table.offsets.assign(count, 0);
  array->chunking->table.sizes.assign(count, 64);
  const Source source{{{"", {}, {}, std::vector<DescribedArray>{{"", "", {array}}}}}};
  return {std::make_shared<Dataset>(std::make_shared<ShardSet>(source), DatasetOptions{})};
}

struct Result {
  double busy;  // Threads at the measured work, on average.
  double samples_per_second;
};

Result simulate(const Collection& data, int threads, double seconds) {
  const Loader loader(data, {.batch_size = workload->batch_size,
                             .shuffle = true,
                             .threads = threads,
                             .memory = std::int64_t{4} << 30});
  const auto length = static_cast<std::int64_t>(seconds * 1e9);
  window_start = monotonic_ns() + length / 3;
  window_end = window_start + length;
  worked = overslept = 0;
  simulating = true;
  const auto stream = loader.start({.plan = loader.plan(0), .endless = true});
  std::int64_t samples = 0;
  const auto stop_in_time = [] {
    if (monotonic_ns() > window_end) simulating = false;
  };
  for (Batch held; simulating; stop_in_time()) {
    held = stream->next(stop_in_time).value_or(Batch{});
    if (simulating && monotonic_ns() > window_start) samples += held.size;
    pause_for(next_call * stretch);
  }
  while (!stream->close()) pause_for(10'000'000);
  return {static_cast<double>(worked) / static_cast<double>(length),
          static_cast<double>(samples * stretch) / seconds};
}

void report(const Workload& chosen) {
  workload = &chosen;
  const std::int64_t rows = std::max<std::int64_t>((1 << 20) / element_count(chosen.row), 1);
  const testing::NumberedShards shards({rows, rows, rows, rows}, chosen.row, "<f4");
  const Collection data =
      chosen.chunk.empty() ? Collection::join(std::vector(256, shards.open(Io::mmap))) : chunked(shards);
  const double one = simulate(data, 1, 2).busy;
  std::printf("| %s |", chosen.name);
  for (const int threads : {16, 32}) {
    const Result result = simulate(data, threads, chosen.seconds);
    std::printf(" %.2f | %.0f |", result.busy / one / threads, result.samples_per_second);
  }
  std::printf(" %.2f |\n", one);
  std::fflush(stdout);
}

}  // namespace

// It asks the stores for a few samples' boxes, so that files are leased and verified, and chunks fetched.
BytesRead Assembler::assemble(const Assembly& assembly, Lease& lease) const {
  if (!in_work) stretch_real_code();
  in_work = true;
  thread_local Loan loan;
  const std::int64_t looked_at =
      workload->chunk.empty() ? std::min<std::int64_t>(assembly.count, 4) : assembly.count;
  for (std::int64_t at = 0; at < looked_at && assembly.ready.empty(); ++at) {
    loan.renew(&lease);
    with_draw(assembly.picks, at, [&](const PreparedDataset& prepared, const Pick&, const Draw& draw) {
      prepared.regions.for_each_box(
          draw, [&](std::size_t input, const Box& box, bool) { prepared.stores[input]->view(box, loan); });
    });
    loan.end();
  }
  for (std::int64_t at = 0; at < assembly.count && workload->nnunet; ++at) make_patch(assembly, at);
  if (!workload->nnunet) work_for(assembly.count * workload->sample / assembly.portion.count);
  in_work = false;
  return {};
}

std::int64_t codec::decode(std::span<const Filter> /*filters*/, std::uint32_t /*skipped*/, Bytes /*stored*/,
                           Room /*out*/, std::int64_t /*chunk*/) {
  in_work = true;
  work_for(workload->decoding);
  return 4 * element_count(workload->chunk);
}

}  // namespace fastshard

using namespace fastshard;  // NOLINT(google-build-using-namespace)

int slow_lock(pthread_mutex_t* mutex) {
  if (!in_work) stretch_real_code();
  const int error = real_lock(mutex);
  cpu_mark = thread_cpu_ns();
  return error;
}

int slow_unlock(pthread_mutex_t* mutex) {
  stretch_real_code();
  return real_unlock(mutex);
}

int slow_wait(pthread_cond_t* changed, pthread_mutex_t* mutex, clockid_t clock, const timespec* end) {
  stretch_real_code();
  const int error = real_wait(changed, mutex, clock, end);
  if (error == 0 && simulating) {
    real_unlock(mutex);
    pause_for(waking * stretch);
    real_lock(mutex);
  }
  cpu_mark = thread_cpu_ns();
  return error;
}

// A batch thread would wake late whenever another program runs.
int keep_policy() { return 0; }

int slow_yield() {
  pause_for(2'000 * stretch);
  return 0;
}

int slow_sleep(const timespec* length, timespec* /*left*/) {
  pause_for((length->tv_sec * 1'000'000'000 + length->tv_nsec) * stretch);
  return 0;
}

// An argument chooses the workloads whose names contain it.
int main(int count, char** arguments) try {
#ifdef FASTSHARD_HAS_TBB
  const tbb::global_control cores(tbb::global_control::max_allowed_parallelism, 32);
#endif
  const Workload workloads[] = {
      {"radar-256", {4, 64, 64}, 256, 6'500},
      {"table", {252}, 4096, 245},
      {"radar-256 in zstd chunks", {4, 64, 64}, 256, 6'500, 79'000, {1, 4, 64, 64}},
      {"nnU-Net's batch of two", {1, 192, 128, 128}, 2, 1'800'000, 0, {}, true, 12},
      {"The same from `.b2nd`", {1, 192, 128, 128}, 2, 1'800'000, 52'000, {1, 1, 32, 32, 32}, true, 12}};
  prctl(PR_SET_TIMERSLACK, 1);
  const std::int64_t start = thread_cpu_ns();
  for (int i = 0; i < 1000; ++i) clock_cost = (thread_cpu_ns() - start) / 1000;
  std::puts("| Workload | Of linear, 16 threads | Samples/s | 32 threads | Samples/s | At work, 1 thread |");
  std::puts("|-|-:|-:|-:|-:|-:|");
  for (const Workload& each : workloads) {
    if (count < 2 || std::string_view(each.name).find(arguments[1]) != std::string_view::npos) report(each);
  }
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
