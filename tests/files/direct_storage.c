// An LD_PRELOAD shim for direct reads. It counts them, ends the process if a forked child would inherit
// their memory, and makes them misbehave as DIRECT says.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

atomic_long direct_bytes;
atomic_long reads_in_parts;

static int is_asked(const char* mode) {
  const char* given = getenv("DIRECT");
  return given && strcmp(given, mode) == 0;
}

static void require_kept_from_children(const struct iovec* parts, int count) {
  const pid_t child = (pid_t)syscall(SYS_clone, 0, 0, 0, 0, 0);
  for (int part = 0; child == 0 && part < count; ++part) {
    char* last_page = (char*)parts[part].iov_base + parts[part].iov_len - 4096;
    if (msync(parts[part].iov_base, 1, MS_ASYNC) == 0 || msync(last_page, 1, MS_ASYNC) == 0) _exit(1);
  }
  if (child == 0) _exit(0);
  int status = 1;
  if (waitpid(child, &status, __WALL) != child || status != 0) abort();
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
int fcntl(int descriptor, int command, ...) {
  va_list rest;
  va_start(rest, command);
  const long argument = va_arg(rest, long);
  va_end(rest);
  if (command != F_SETFL) return (int)syscall(SYS_fcntl, descriptor, command, argument);
  const long kept = syscall(SYS_fcntl, descriptor, F_GETFL, 0L) & O_DIRECT;  // As on GPFS.
  return (int)syscall(SYS_fcntl, descriptor, command, (argument & ~O_DIRECT) | kept);
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int mode = va_arg(rest, int);
  va_end(rest);
  if (!(flags & O_DIRECT) || !is_asked("no flag"))
    return (int)syscall(SYS_openat, AT_FDCWD, path, flags, mode);
  errno = EINVAL;
  return -1;
}

int fcntl64(int descriptor, int command, ...) __attribute__((alias("fcntl")));
int open64(const char* path, int flags, ...) __attribute__((alias("open")));

ssize_t preadv(int descriptor, const struct iovec* parts, int count, off_t offset) {
  static atomic_int calls;
  const int call = calls++;
  struct iovec first = parts[0];
  const int direct = fcntl(descriptor, F_GETFL, 0L) & O_DIRECT;
  if (direct && is_asked("fork")) require_kept_from_children(parts, count);
  if (direct && is_asked("no read but EIO")) {
    if (getenv("REPLACEMENT")) rename(getenv("REPLACEMENT"), getenv("REPLACED"));
    errno = EIO;
    return -1;
  }
  if (direct && (is_asked("no read") || (is_asked("flaky") && call % 7 < 2))) {
    errno = is_asked("no read") ? EINVAL : call % 7 == 0 ? EINTR : ESTALE;
    return -1;
  }
  if (is_asked("short") && first.iov_len > 8192) {
    first.iov_len = call % 2 == 0 ? 8192 : 5000;
    parts = &first;
    count = 1;
  }
  const ssize_t bytes = syscall(SYS_preadv, descriptor, parts, count, offset, 0);
  if (direct && bytes > 0) direct_bytes += bytes;
  if (direct && count > 1) ++reads_in_parts;
  return bytes;
}

ssize_t preadv64(int descriptor, const struct iovec* parts, int count, off_t offset) {
  return preadv(descriptor, parts, count, offset);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
