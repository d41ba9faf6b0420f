// Simulates a slow file system by delaying every open and pread of the files under one folder.
//
//   cc -O2 -shared -fPIC -o slow_storage.so benchmarks/slow_storage.c -ldl
//   export SLOW_STORAGE_PREFIX=/data SLOW_STORAGE_MICROSECONDS=2000
//   LD_PRELOAD=$PWD/slow_storage.so python train.py
//
// It adds latency, not a bandwidth limit: calls on different threads wait side by side. Page faults
// on mapped files, read() and copy_file_range() are not delayed.
#undef _FORTIFY_SOURCE  // Its inline wrappers would clash with the definitions below.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

static char prefix[PATH_MAX];
static size_t prefix_length;
static long microseconds;

__attribute__((constructor)) static void configure(void) {
  const char* folder = getenv("SLOW_STORAGE_PREFIX");
  const char* delay = getenv("SLOW_STORAGE_MICROSECONDS");
  char* end = NULL;
  const long parsed = delay ? strtol(delay, &end, 10) : -1;
  // A benchmark that silently ran without its delay would report a wrong figure.
  if (!folder || !realpath(folder, prefix) || parsed < 0 || end == delay || *end) {
    fputs(
        "slow_storage: set SLOW_STORAGE_PREFIX to an existing folder and "
        "SLOW_STORAGE_MICROSECONDS to a whole number\n",
        stderr);
    _exit(2);
  }
  prefix_length = strcmp(prefix, "/") == 0 ? 0 : strlen(prefix);
  microseconds = parsed;
}

// Asking the kernel for the path costs two microseconds, and stays right through relative paths,
// symlinks, dup and the reuse of descriptors.
static int delay_if_slow(int descriptor) {
  if (descriptor < 0 || microseconds == 0) return descriptor;
  const int saved_errno = errno;
  char link[32];
  char path[PATH_MAX];
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  const ssize_t length = readlink(link, path, sizeof path);
  if (length > (ssize_t)prefix_length && memcmp(path, prefix, prefix_length) == 0 &&
      path[prefix_length] == '/') {
    struct timespec left = {microseconds / 1000000, microseconds % 1000000 * 1000};
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {
    }
  }
  errno = saved_errno;
  return descriptor;
}

#define FIND_REAL(name)                                                \
  static __typeof__(name)* cached;                                     \
  __typeof__(name)* real = __atomic_load_n(&cached, __ATOMIC_RELAXED); \
  if (!real) {                                                         \
    real = (__typeof__(name)*)dlsym(RTLD_NEXT, #name);                 \
    __atomic_store_n(&cached, real, __ATOMIC_RELAXED);                 \
  }

#define DELAY_OPEN(name, parameters, ...)                                       \
  int name parameters {                                                         \
    FIND_REAL(name)                                                             \
    va_list rest;                                                               \
    va_start(rest, flags);                                                      \
    const int has_mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE; \
    const mode_t mode = has_mode ? va_arg(rest, mode_t) : 0;                    \
    va_end(rest);                                                               \
    return delay_if_slow(real(__VA_ARGS__, flags, mode));                       \
  }

#define DELAY_READ(name, parameters, ...)                \
  ssize_t name parameters {                              \
    FIND_REAL(name)                                      \
    return real(delay_if_slow(descriptor), __VA_ARGS__); \
  }

DELAY_OPEN(open, (const char* path, int flags, ...), path)
DELAY_OPEN(open64, (const char* path, int flags, ...), path)
DELAY_OPEN(openat, (int folder, const char* path, int flags, ...), folder, path)
DELAY_OPEN(openat64, (int folder, const char* path, int flags, ...), folder, path)

typedef const struct iovec* Parts;
DELAY_READ(pread, (int descriptor, void* to, size_t size, off_t at), to, size, at)
DELAY_READ(pread64, (int descriptor, void* to, size_t size, off64_t at), to, size, at)
DELAY_READ(preadv, (int descriptor, Parts to, int count, off_t at), to, count, at)
DELAY_READ(preadv64, (int descriptor, Parts to, int count, off64_t at), to, count, at)
DELAY_READ(preadv2, (int descriptor, Parts to, int count, off_t at, int how), to, count, at, how)
DELAY_READ(preadv64v2, (int descriptor, Parts to, int count, off64_t at, int how), to, count, at, how)
