#include "fastshard/base/cuda_driver.hpp"

#include <dlfcn.h>

#include <map>
#include <mutex>

#include "fastshard/base/errors.hpp"
#include "fastshard/base/process.hpp"

namespace fastshard::cuda {
namespace {

std::atomic<int> opened_at_depth = -1;

Driver load_driver() {
  void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) {
    throw std::runtime_error(concat("NVIDIA's driver cannot be opened: ", dlerror(),
                                    ". Run on a node with a GPU, or leave device_memory out."));
  }
  const auto find = [&]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(library, name));
    if (function == nullptr)
      throw std::runtime_error(
          concat("NVIDIA's driver lacks ", name, ". It must be of release 520 or later."));
  };
  Driver driver{};
  find(driver.init, "cuInit");
  find(driver.get_error_string, "cuGetErrorString");
  find(driver.get_device, "cuDeviceGet");
  find(driver.retain_primary_context, "cuDevicePrimaryCtxRetain");
  find(driver.push_context, "cuCtxPushCurrent_v2");
  find(driver.pop_context, "cuCtxPopCurrent_v2");
  find(driver.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
  find(driver.load_module, "cuModuleLoadData");
  find(driver.get_function, "cuModuleGetFunction");
  find(driver.launch, "cuLaunchKernel");
  find(driver.create_stream, "cuStreamCreate");
  find(driver.destroy_stream, "cuStreamDestroy_v2");
  find(driver.is_capturing, "cuStreamIsCapturing");
  find(driver.wait_for_event, "cuStreamWaitEvent");
  find(driver.create_event, "cuEventCreate");
  find(driver.destroy_event, "cuEventDestroy_v2");
  find(driver.record_event, "cuEventRecord");
  find(driver.synchronize_event, "cuEventSynchronize");
  find(driver.allocate_pinned, "cuMemHostAlloc");
  find(driver.free_pinned, "cuMemFreeHost");
  find(driver.send, "cuMemcpyHtoDAsync_v2");
  find(driver.fetch, "cuMemcpyDtoH_v2");
  return driver;
}

const Driver& opened_driver() {
  int depth = -1;
  if (!opened_at_depth.compare_exchange_strong(depth, fork_depth()) && depth != fork_depth()) {
    throw std::runtime_error(
        "A forked process cannot use the GPU that its parent has used. Start it with 'spawn', or use "
        "threads.");
  }
  static const Driver driver = load_driver();
  return driver;
}

}  // namespace

Session::Session(int gpu) : driver_(opened_driver()), gpu_(gpu) {
  static std::mutex mutex;
  static std::map<int, Handle> contexts;  // Retained for good, as torch does.
  std::unique_lock lock(mutex);
  Handle context = contexts[gpu];
  if (context == nullptr) {
    int device = 0;
    check(driver_.init(0), "start");
    check(driver_.get_device(&device, gpu), "be found");
    check(driver_.retain_primary_context(&context, device), "give its context");
    contexts[gpu] = context;
  }
  lock.unlock();
  check(driver_.push_context(context), "be made current");
  driver_.exchange_capture_mode(&capture_mode_);
}

Session::~Session() {
  Handle popped = nullptr;
  driver_.exchange_capture_mode(&capture_mode_);
  driver_.pop_context(&popped);
}

void Session::check(int result, const char* attempt) const {
  constexpr int out_of_memory = 2;
  constexpr int not_initialised = 3;
  constexpr int unsupported_ptx = 222;
  if (result == 0) return;
  const char* text = nullptr;
  driver_.get_error_string(result, &text);
  const char* remedy = result == out_of_memory ? " Lower memory, prefetch_factor or batch_size." : "";
  if (result == not_initialised)
    remedy = " If this process was forked, start it with 'spawn', or use threads.";
  if (result == unsupported_ptx) remedy = " Update NVIDIA's driver, or leave device_memory out.";
  throw std::runtime_error(concat("GPU ", gpu_, " could not ", attempt, ": ",
                                  text != nullptr ? text : "unknown", " (CUDA error ", result, ").", remedy));
}

}  // namespace fastshard::cuda
