#include "fake_gpu.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>

#include "fastshard/cuda/kernels/all.hpp"
#include "fastshard/kernels/float_mode.hpp"
#include "streams.hpp"

namespace fastshard::fake_gpu {
namespace {

using cuda::Launch;
using Kernel = void (*)(const Launch&, std::uint64_t);

constexpr int invalid_value = 1;
constexpr int invalid_context = 201;
constexpr int not_found = 500;
constexpr int capture_unsupported = 900;
constexpr int relaxed = 2;

struct State {
  Stream& stream(void* handle) { return *streams.at(handle); }
  void* add_stream(bool is_callers) {
    const auto made = std::make_shared<Stream>();
    made->is_callers = is_callers;
    return streams.emplace(made.get(), made).first->first;
  }
  void queue(void* handle, Stream::Work work) {
    stream(handle).queue.push_back(std::move(work));
    hurry();
  }
  void hurry() const {
    for (const auto& [handle, each] : streams) {
      if (early && !each->is_callers) each->hurry();
    }
  }
  bool is_pinned(const void* start, std::size_t bytes) const {
    auto block = pinned.upper_bound(static_cast<const char*>(start));
    return block != pinned.begin() &&
           static_cast<const char*>(start) + bytes <= std::prev(block)->first + std::prev(block)->second;
  }

  std::recursive_mutex mutex;
  pid_t process = 0;
  bool early = false;
  std::map<void*, std::shared_ptr<Stream>> streams{{nullptr, std::make_shared<Stream>()}};
  std::map<const char*, std::size_t> pinned;
  std::map<std::string, std::int64_t> settings;
  std::map<std::string, std::int64_t> counts;
  std::set<std::thread::id> threads;
};

// It is never destroyed, since loaders may outlast the exit.
State& state() {
  static State* const own = [] {
    auto* const made = new State;
    made->stream(nullptr).is_callers = true;
    return made;
  }();
  return *own;
}

thread_local int contexts = 0;
thread_local int capture_mode = 0;

[[noreturn]] void crash(const char* reason) {
  std::fprintf(stderr, "The fake GPU: %s\n", reason);
  std::abort();
}

enum class Needs : std::uint8_t { nothing, context, no_capture };

template <class Body>
int call(const char* name, Needs needs, const Body& body) {
  State& own = state();
  if (own.process != 0 && own.process != getpid()) crash("a forked child has called the driver.");
  const std::lock_guard lock(own.mutex);
  own.process = getpid();
  ++own.counts[name];
  own.threads.insert(std::this_thread::get_id());
  if (own.settings[name] != 0) return static_cast<int>(own.settings[name]);
  if (needs != Needs::nothing && contexts == 0) return invalid_context;
  for (const auto& [handle, stream] : own.streams) {
    if (stream->captures && needs == Needs::no_capture && capture_mode != relaxed) return capture_unsupported;
  }
  if constexpr (std::is_void_v<decltype(body(own))>) {
    body(own);
    return 0;
  } else {
    return body(own);
  }
}

// Threads run from the last to the first, or the other way, since a GPU keeps no order among them.
void run(Kernel kernel, const Launch& launch, std::uint64_t threads) {
  const DefaultFloatMode mode;
  State& own = state();
  if (own.settings["skip kernels"] != 0) return;
  for (std::uint64_t at = 0; at < threads; ++at) kernel(launch, own.early ? at : threads - 1 - at);
  if (own.settings["flip"] != 0 && launch.output != 0) *cuda::same_bits<char*>(launch.output) ^= 1;
}

}  // namespace
}  // namespace fastshard::fake_gpu

using namespace fastshard::fake_gpu;  // NOLINT(google-build-using-namespace)

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
#pragma GCC visibility push(default)
extern "C" {

int cuInit(unsigned flags) {
  return call(__func__, Needs::nothing, [&](State&) { return flags == 0 ? 0 : invalid_value; });
}

int cuGetErrorString(int /*error*/, const char** text) {
  *text = "the fake GPU's error";
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  return call(__func__, Needs::nothing, [&](State&) { *device = ordinal; });
}

int cuDevicePrimaryCtxRetain(void** context, int /*device*/) {
  return call(__func__, Needs::nothing, [&](State& own) { *context = &own; });
}

int cuCtxPushCurrent_v2(void* context) {
  return call(__func__, Needs::nothing,
              [&](State& own) { return context == &own ? (++contexts, 0) : invalid_context; });
}

int cuCtxPopCurrent_v2(void** /*context*/) {
  return call(__func__, Needs::context, [](State&) { --contexts; });
}

int cuThreadExchangeStreamCaptureMode(int* mode) {
  return call(__func__, Needs::nothing, [&](State&) { std::swap(*mode, capture_mode); });
}

int cuModuleLoadData(const void** module, const void* image) {
  return call(__func__, Needs::no_capture, [&](State&) { *module = image; });
}

int cuModuleGetFunction(Kernel* function, const char* module, const char* name) {
  return call(__func__, Needs::context, [&](State&) {
#define FASTSHARD_KERNEL(own) {"fastshard_" #own, fastshard::cuda::run_thread<fastshard::cuda::own>},
    const std::map<std::string, Kernel> kernels{FASTSHARD_CUDA_KERNELS(FASTSHARD_KERNEL)};
    if (std::string_view(module).find(std::string(".entry ") + name + '(') == std::string::npos)
      return not_found;
    *function = kernels.at(name);
    return 0;
  });
}

int cuLaunchKernel(Kernel function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                   unsigned threads_y, unsigned threads_z, unsigned shared_bytes, void* stream,
                   void** arguments, void** extra) {
  return call(__func__, Needs::context, [&](State& own) {
    if (blocks == 0 || blocks > INT32_MAX || threads != fastshard::cuda::block_threads ||
        blocks_y * blocks_z * threads_y * threads_z != 1 || shared_bytes != 0 || extra != nullptr)
      return invalid_value;
    const Launch launch = *static_cast<const Launch*>(arguments[0]);
    own.queue(stream, {{}, [=] { run(function, launch, std::uint64_t{blocks} * threads); }});
    return 0;
  });
}

int cuStreamCreate(void** stream, unsigned flags) {
  return call(__func__, Needs::context, [&](State& own) {
    if (flags != 1) crash("a stream that blocks on the default one would end a graph's capture.");
    *stream = own.add_stream(false);
    ++own.counts["streams"];
  });
}

int cuStreamDestroy_v2(void* stream) {
  return call(__func__, Needs::context, [&](State& own) {
    if (!own.stream(stream).queue.empty()) crash("a stream was destroyed with work left.");
    own.streams.erase(stream);
    --own.counts["streams"];
  });
}

int cuStreamIsCapturing(void* stream, int* status) {
  return call(__func__, Needs::context, [&](State& own) { *status = own.stream(stream).captures ? 1 : 0; });
}

int cuStreamWaitEvent(void* stream, const Mark* event, unsigned /*flags*/) {
  return call(__func__, Needs::context, [&](State& own) {
    if (own.settings["ignore waits"] == 0) own.queue(stream, {*event, {}});
  });
}

int cuEventCreate(Mark** event, unsigned /*flags*/) {
  return call(__func__, Needs::context, [&](State& own) {
    *event = new Mark;
    ++own.counts["events"];
  });
}

int cuEventDestroy_v2(Mark* event) {
  return call(__func__, Needs::context, [&](State& own) {
    delete event;
    --own.counts["events"];
  });
}

int cuEventRecord(Mark* event, void* stream) {
  return call(__func__, Needs::context, [&](State& own) { *event = own.stream(stream).mark(); });
}

int cuEventSynchronize(const Mark* event) {
  return call(__func__, Needs::no_capture, [&](State& own) {
    event->reach();
    own.hurry();
  });
}

int cuMemHostAlloc(char** memory, std::size_t bytes, unsigned /*flags*/) {
  return call(__func__, Needs::no_capture, [&](State& own) {
    *memory = static_cast<char*>(std::aligned_alloc(4096, bytes));
    own.pinned[*memory] = bytes;
    own.counts["most pinned"] = std::max(own.counts["most pinned"], own.counts["pinned"] += bytes);
  });
}

int cuMemFreeHost(char* memory) {
  return call(__func__, Needs::no_capture, [&](State& own) {
    own.counts["pinned"] -= own.pinned.extract(memory).mapped();
    std::free(memory);
  });
}

int cuMemcpyHtoDAsync_v2(void* to, const void* from, std::size_t bytes, void* stream) {
  return call(__func__, Needs::context, [&](State& own) {
    if (!own.is_pinned(from, bytes)) crash("a copy from memory that is not pinned would block.");
    own.queue(stream, {{}, [=, &own] {
                         if (!own.is_pinned(from, bytes)) crash("pinned memory was freed before its copy.");
                         std::memcpy(to, from, bytes);
                       }});
  });
}

int cuMemcpyDtoH_v2(void* to, const void* from, std::size_t bytes) {
  return call(__func__, Needs::no_capture, [&](State& own) {
    own.stream(nullptr).mark().reach();
    std::memcpy(to, from, bytes);
  });
}
// NOLINTEND(readability-identifier-naming)

void fake_gpu_reset(bool early) {
  State& own = state();
  const std::lock_guard lock(own.mutex);
  own.early = early;
  own.settings.clear();
  own.threads.clear();
  std::erase_if(own.counts, [](const auto& count) { return count.first.starts_with("cu"); });
  own.counts["most pinned"] = own.counts["pinned"];
}

void* fake_gpu_stream() {
  const std::lock_guard lock(state().mutex);
  return state().add_stream(true);
}

void fake_gpu_synchronize(void* stream) {
  const std::lock_guard lock(state().mutex);
  state().stream(stream).mark().reach();
  state().hurry();
}

void fake_gpu_synchronize_all() {
  const std::lock_guard lock(state().mutex);
  for (const auto& [handle, stream] : state().streams) stream->mark().reach();
}

void fake_gpu_capture(void* stream, bool captures) {
  const std::lock_guard lock(state().mutex);
  state().stream(stream).captures = captures;
}

void fake_gpu_copy(void* to, const void* from, std::int64_t bytes, void* stream) {
  const std::lock_guard lock(state().mutex);
  state().queue(stream, {{}, [=] { std::memcpy(to, from, bytes); }});
}

void fake_gpu_set(const char* name, std::int64_t value) {
  const std::lock_guard lock(state().mutex);
  state().settings[name] = value;
}

std::int64_t fake_gpu_count(const char* name) {
  State& own = state();
  const std::lock_guard lock(own.mutex);
  own.counts["threads"] = std::ssize(own.threads);
  own.counts["queued"] = 0;
  for (const auto& [handle, stream] : own.streams) {
    for (const Stream::Work& work : stream->queue)
      own.counts["queued"] += work.run && stream->is_callers ? 1 : 0;
  }
  return own.counts[name];
}
}
#pragma GCC visibility pop
