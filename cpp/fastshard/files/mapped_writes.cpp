#include "fastshard/files/mapped_writes.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <future>
#include <optional>

#include "fastshard/base/process.hpp"
#include "fastshard/sampling/random.hpp"

namespace fastshard {
namespace {

using namespace std::chrono_literals;

bool was_modified_within(const Stamp& stamp, std::chrono::seconds time) {
  return std::chrono::system_clock::now().time_since_epoch() - std::chrono::nanoseconds(stamp.modified_ns) <
         time;
}

std::uint32_t file_system_of(const FileInfo& file) {
  struct statfs status{};
  return !file.remote && statfs(file.path.c_str(), &status) == 0 ? static_cast<std::uint32_t>(status.f_type)
                                                                 : 0;
}

// The kernel denies a read lease on a file that any process has open or mapped for writing.
std::optional<bool> has_writer(const FileInfo& file) {
  // The kernel headers of older systems lack these.
  constexpr std::uint32_t xfs = 0x58465342, f2fs = 0xF2F52010, overlay = 0x794C7630, zfs = 0x2FC12FC1;
  constexpr std::uint32_t local[] = {
      EXT4_SUPER_MAGIC, BTRFS_SUPER_MAGIC, TMPFS_MAGIC, RAMFS_MAGIC, xfs, f2fs, overlay, zfs};
  if (std::ranges::count(local, file_system_of(file)) == 0) return std::nullopt;
  const Descriptor open(file.path, O_RDONLY | O_NONBLOCK);
  // A writer that arrives during the lease sends a signal. SIGIO would end the process; this one is ignored.
  if (fcntl(open.number(), F_SETSIG, SIGURG) != 0) return std::nullopt;
  if (fcntl(open.number(), F_SETLEASE, F_RDLCK) != 0)
    return errno == EAGAIN ? std::optional(true) : std::nullopt;
  fcntl(open.number(), F_SETLEASE, F_UNLCK);
  return false;
}

bool may_any_be_changing(const std::vector<FileInfo>& files) {
  const bool ram_disk = is_on_ram_disk(files[0]);
  try {
    return std::ranges::any_of(files, [&](const FileInfo& file) {
      const Stamp now = stamp_of(file.path);
      if (now.size != file.stamp.size ||
          now.modified_ns != (file.check ? file.check->modified_ns.load() : file.stamp.modified_ns))
        return true;
      const bool recent = was_modified_within(now, 2min);
      return (recent || ram_disk) && has_writer(file).value_or(recent);
    });
  } catch (const IoError&) {
    return true;  // Reading it will say what is wrong.
  }
}

}  // namespace

void expose_later_writes(const FileInfo& file) {
  if (file.remote || !was_modified_within(file.stamp, 1h)) return;
  retry_transient([&] {
    if (has_writer(file).value_or(true)) fdatasync(Descriptor(file.path, O_RDONLY | O_NONBLOCK).number());
  });
}

bool is_on_ram_disk(const FileInfo& file) {
  const std::uint32_t type = file_system_of(file);
  return type == TMPFS_MAGIC || type == RAMFS_MAGIC;
}

std::uint64_t whole_digest(const std::string& path) {
  const Descriptor file = Descriptor::for_data(path);
  std::string run(1 << 18, '\0');
  std::uint64_t digest = 0;
  for (std::int64_t at = 0;; at += std::ssize(run)) {
    const auto count = static_cast<std::size_t>(file.read(at, std::as_writable_bytes(std::span(run))));
    if (count == 0) return digest;
    digest = derive_key(digest, std::hash<std::string_view>()({run.data(), count}));
  }
}

bool is_open_for_writing(const FileInfo& file) { return has_writer(file).value_or(false); }

bool may_be_changing(std::vector<FileInfo> files, bool network) {
  if (files.empty()) return false;
  if (!network) return may_any_be_changing(files);
  const auto task = std::make_shared<std::packaged_task<bool()>>(
      [held = std::move(files)] { return may_any_be_changing(held); });
  std::future<bool> answer = task->get_future();
  start_thread("fs-scan", [task] { (*task)(); }).detach();
  return answer.wait_for(50ms) == std::future_status::ready && answer.get();
}

}  // namespace fastshard
