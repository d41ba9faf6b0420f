// What tests can do with the stand-in for NVIDIA's driver. It is built as libcuda.so.1, and once it is loaded
// the core finds it under that name. Its GPU's memory is the host's, and it runs the kernels that ship.
#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
extern "C" {

// With `early`, the core's own streams run ahead as far as their events let them. Else they run last.
void fake_gpu_reset(bool early);
void* fake_gpu_stream();
void fake_gpu_synchronize(void* stream);  // Null for the default stream.
void fake_gpu_synchronize_all();
void fake_gpu_capture(void* stream, bool captures);
// Queues a copy, as a model's work.
void fake_gpu_copy(void* to, const void* from, std::int64_t bytes, void* stream);
// Faults to provoke. "ignore waits" makes streams ignore events, "flip" changes a bit that the next kernels
// write, and "skip kernels" leaves them out. A driver function's name makes it return `value`.
void fake_gpu_set(const char* name, std::int64_t value);
// "pinned", "most pinned", "events", "streams", "threads", "queued", or a driver function's name for its
// calls.
std::int64_t fake_gpu_count(const char* name);
}
#pragma GCC visibility pop
