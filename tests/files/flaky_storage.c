// An LD_PRELOAD shim that makes reads misbehave as network file systems do. FLAKY says how, and applies
// to reads past the header of files named *.npy.
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is_shard(int descriptor) {
  char link[64];
  char path[4096];
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  const ssize_t length = readlink(link, path, sizeof path);
  return length > 4 && memcmp(path + length - 4, ".npy", 4) == 0;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
ssize_t pread(int descriptor, void* buffer, size_t size, off_t offset) {
  static _Thread_local int calls;
  const char* mode = getenv("FLAKY");
  if (!mode || offset == 0 || !is_shard(descriptor))
    return syscall(SYS_pread64, descriptor, buffer, size, offset);
  if (strcmp(mode, "stall") == 0) {
    for (int seconds = 0; seconds < 600; ++seconds) sleep(1);
  }
  const int faults[] = {EINTR, ESTALE, 0, 0, 0, 0, EIO, 0, 0, 0, 0};
  const int fault = strcmp(mode, "broken") == 0 ? EIO : faults[calls++ % 11];
  if (fault != 0) {
    errno = fault;
    return -1;
  }
  return syscall(SYS_pread64, descriptor, buffer, calls % 11 == 3 ? size / 2 + 1 : size, offset);
}

ssize_t pread64(int descriptor, void* buffer, size_t size, off_t offset) {
  return pread(descriptor, buffer, size, offset);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
