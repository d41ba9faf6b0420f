#include "fastshard/files/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <system_error>
#include <thread>

namespace fastshard {
namespace {

Stamp to_stamp(const struct stat& status, const std::string& path) {
  if (!S_ISREG(status.st_mode)) {
    throw IoError(S_ISDIR(status.st_mode) ? EISDIR : EINVAL, concat(path, " is not a regular file."));
  }
  const auto nanoseconds = [](const timespec& time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; };
  return {status.st_size, nanoseconds(status.st_mtim), nanoseconds(status.st_ctim),
          nanoseconds(status.st_atim), status.st_ino};
}

template <class Call>
auto uninterrupted(const Call& call, std::string_view action, const std::string& path) {
  while (true) {
    const auto result = call();
    if (result >= 0) return result;
    if (errno != EINTR) throw_io_error(errno, action, path);
  }
}

// F_SETFL will not do for O_DIRECT: GPFS ignores it, and a FUSE daemon keeps the flags that it opened with.
// Reads in flight keep the old file. If the path names another by now, the descriptor's next stamp shows it.
void try_reopening(int number, const std::string& path, int flags) {
  try {
    const Descriptor again = Descriptor::for_reading(path, flags | (fcntl(number, F_GETFL) & O_NOATIME));
    dup3(again.number(), number, O_CLOEXEC);
  } catch (const IoError&) {
    return;
  }
}

}  // namespace

void throw_io_error(int code, std::string_view action, const std::string& path) {
  std::string_view remedy = "Check the file and its file system";
  if (code == ENOENT) remedy = "Restore it, or open the dataset again";
  if (code == EACCES) remedy = "Check its permissions";
  if (code == EMFILE) remedy = "Raise the limit with `ulimit -n`";
  throw IoError(code, concat("Cannot ", action, ' ', path, ": ", std::generic_category().message(code), ". ",
                             remedy, '.'));
}

bool is_transient(int code) { return code == ESTALE || code == EIO || code == EAGAIN || code == ETIMEDOUT; }

void retry_transient(const std::function<void()>& attempt) {
  constexpr int retries = 4;
  for (int failures = 0;; ++failures) {
    try {
      attempt();
      return;
    } catch (const IoError& error) {
      if (!is_transient(error.code()) || failures == retries) throw;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10 << (2 * failures)));
  }
}

Stamp stamp_of(const std::string& path) {
  struct stat status{};
  uninterrupted([&] { return stat(path.c_str(), &status); }, "find", path);
  return to_stamp(status, path);
}

Descriptor::Descriptor(std::string path, int flags) : path_(std::move(path)) {
  number_ = uninterrupted([&] { return open(path_.c_str(), flags | O_CLOEXEC, 0600); }, "open", path_);
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

Descriptor Descriptor::for_reading(const std::string& path, int flags) {
  Descriptor file(path, O_RDONLY | O_NONBLOCK | flags);  // Opening a pipe would otherwise block for ever.
  fcntl(file.number_, F_SETFL, flags);
  posix_fadvise(file.number_, 0, 0, POSIX_FADV_RANDOM);
  return file;
}

Descriptor Descriptor::for_data(const std::string& path) {
  static std::atomic<bool> permitted = true;  // Only to a file's owner.
  try {
    if (permitted) return for_reading(path, O_NOATIME);
  } catch (const IoError& error) {
    if (error.code() != EPERM) throw;
    permitted = false;
  }
  return for_reading(path);
}

Stamp Descriptor::stamp() const {
  struct stat status{};
  uninterrupted([&] { return fstat(number_, &status); }, "examine", path_);
  return to_stamp(status, path_);
}

bool Descriptor::is_on_fuse() const {
  struct statfs status{};
  return fstatfs(number_, &status) == 0 && status.f_type == 0x65735546;
}

std::int64_t Descriptor::read(std::int64_t offset, std::span<std::byte> out) const {
  std::int64_t done = 0;
  while (done < std::ssize(out)) {
    const auto count = uninterrupted(
        [&] { return pread(number_, out.data() + done, out.size() - done, offset + done); }, "read", path_);
    if (count == 0) break;
    done += count;
  }
  return done;
}

void Descriptor::try_direct() const { try_reopening(number_, path_, O_DIRECT); }

std::int64_t Descriptor::read(std::int64_t offset, std::int64_t wanted,
                              std::span<std::span<std::byte>> parts) const {
  std::int64_t done = 0;
  for (bool refused = false; done < wanted;) {
    std::array<iovec, 3> vectors{};
    int used = 0;
    for (const std::span<std::byte> part : parts) {
      if (!part.empty()) vectors.at(used++) = {part.data(), part.size()};
    }
    std::int64_t count = preadv(number_, vectors.data(), used, offset + done);
    if (count == 0) break;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) {
      // Some file systems accept the flag, and then want larger blocks or cannot read directly at all. Under
      // FUSE that may be an EIO.
      if ((errno != EIO && is_transient(errno)) || std::exchange(refused, true))
        throw_io_error(errno, "read", path_);
      try_reopening(number_, path_, 0);
      continue;
    }
    done += count;
    for (std::span<std::byte>& part : parts) {
      const std::int64_t filled = std::min(count, std::ssize(part));
      part = part.subspan(filled);
      count -= filled;
    }
  }
  return done;
}

std::string Descriptor::read_text(std::int64_t offset, std::int64_t size) const {
  std::string text(size, '\0');
  text.resize(read(offset, std::as_writable_bytes(std::span(text))));
  return text;
}

void Descriptor::write(std::int64_t offset, std::span<const std::byte> bytes) const {
  for (std::size_t done = 0; done < bytes.size();) {
    done += uninterrupted(
        [&] { return pwrite(number_, bytes.data() + done, bytes.size() - done, offset + done); }, "write",
        path_);
  }
}

}  // namespace fastshard
