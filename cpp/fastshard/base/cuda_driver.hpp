// NVIDIA's driver, opened at the first use, so that no build needs CUDA and no import touches a GPU.
#pragma once

#include <cstddef>
#include <cstdint>

namespace fastshard::cuda {

using Handle = void*;  // A context, module, function, stream or event.

// The functions of cuda.h that are used. Each returns a CUresult.
struct Driver {
  static constexpr unsigned non_blocking_stream = 1;
  static constexpr unsigned sleeping_untimed_event = 3;

  int (*init)(unsigned flags);
  int (*get_error_string)(int error, const char** text);
  int (*get_device)(int* device, int ordinal);
  int (*retain_primary_context)(Handle* context, int device);
  int (*push_context)(Handle context);
  int (*pop_context)(Handle* context);
  int (*exchange_capture_mode)(int* mode);
  int (*load_module)(Handle* module, const void* image);
  int (*get_function)(Handle* function, Handle module, const char* name);
  int (*launch)(Handle function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z, unsigned threads_x,
                unsigned threads_y, unsigned threads_z, unsigned shared_bytes, Handle stream,
                void** arguments, void** extra);
  int (*create_stream)(Handle* stream, unsigned flags);
  int (*destroy_stream)(Handle stream);
  int (*is_capturing)(Handle stream, int* status);
  int (*wait_for_event)(Handle stream, Handle event, unsigned flags);
  int (*create_event)(Handle* event, unsigned flags);
  int (*destroy_event)(Handle event);
  int (*record_event)(Handle event, Handle stream);
  int (*synchronize_event)(Handle event);
  int (*allocate_pinned)(void** memory, std::size_t bytes, unsigned flags);
  int (*free_pinned)(void* memory);
  int (*send)(std::uint64_t to, const void* from, std::size_t bytes, Handle stream);
  int (*fetch)(void* to, std::uint64_t from, std::size_t bytes);
};

// While it lasts, this thread may call the driver for one GPU, in the context that torch uses too. Its calls
// do not disturb another thread's capture of a graph. Throws if there is no driver, or after a fork.
class Session {
 public:
  explicit Session(int gpu);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  const Driver* operator->() const { return &driver_; }
  // Throws unless the result is a success. `attempt` follows "could not".
  void check(int result, const char* attempt) const;

 private:
  const Driver& driver_;
  int gpu_;
  int capture_mode_ = 2;  // Relaxed, and then the one that it replaces.
};

}  // namespace fastshard::cuda
