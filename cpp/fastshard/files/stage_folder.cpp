#include "fastshard/files/stage_folder.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <map>
#include <memory>

#include "fastshard/files/mapped_writes.hpp"
#include "fastshard/files/remote.hpp"
#include "fastshard/files/scan.hpp"

namespace fastshard {
namespace {

constexpr std::size_t hash_digits = 16;
constexpr std::string_view copy_suffix = ".v1.shard";

std::string hex_digest(std::string_view text) {
  const std::uint64_t digest = digest_of(text);
  std::string digits;
  for (int shift = 60; shift >= 0; shift -= 4) digits += "0123456789abcdef"[(digest >> shift) & 15];
  return digits;
}

std::string name_of(const FileInfo& source) {
  const Stamp& stamp = source.stamp;
  const std::string version =
      concat(stamp.size, ' ', stamp.modified_ns, ' ', stamp.changed_ns, ' ', stamp.inode);
  const bool has_query = source.remote && stamp.inode != 0;
  const std::string origin = has_query ? concat(source.path, '?', stamp.inode) : source.path;
  return concat(hex_digest(origin), hex_digest(version + source.path), copy_suffix);
}

bool is_ours(std::string_view name) {
  if (name.ends_with(".part")) name.remove_suffix(5);
  return name.find_first_not_of("0123456789abcdef") == 2 * hash_digits &&
         name.substr(2 * hash_digits) == copy_suffix;
}

std::int64_t size_at(const std::string& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : -1;
}

// Unlocks by name: closing is not enough while a forked child holds the descriptor too.
class FileLock {
 public:
  FileLock(const Descriptor& file, int flags)
      : number_(file.number()), held_(flock(number_, LOCK_EX | flags) == 0) {
    if (!held_ && errno != EWOULDBLOCK) throw_io_error(errno, "lock a file in", "the staging folder");
  }
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock() { flock(number_, LOCK_UN); }
  bool held() const { return held_; }

 private:
  int number_;
  bool held_;
};

void write_total(const Descriptor& ledger, std::int64_t total) {
  ledger.write(0, std::as_bytes(std::span(&total, 1)));
}

bool remove_if_abandoned(const std::string& path) {
  try {
    const Descriptor partial(path, O_RDWR | O_NOFOLLOW);
    const FileLock lock(partial, LOCK_NB);
    return lock.held() && unlink(path.c_str()) == 0;
  } catch (const IoError&) {
    return false;  // Its owner has just finished it.
  }
}

bool copy_bytes(const FileInfo& source, const Descriptor& partial, const std::atomic<bool>& stop,
                std::atomic<std::int64_t>& copied) {
  std::vector<std::byte> buffer(std::min<std::int64_t>(source.stamp.size, 4 << 20));
  // A write within the clock's tick of the one before would keep the file's times.
  const auto age =
      std::chrono::system_clock::now().time_since_epoch() - std::chrono::nanoseconds(source.stamp.changed_ns);
  if (constexpr std::chrono::milliseconds tick(20); age > -tick && age < tick)
    std::this_thread::sleep_for(tick - age);
  expose_later_writes(source);
  Descriptor file(source.path, O_RDONLY);
  const std::int64_t modified_ns = file.stamp().modified_ns;
  for (std::int64_t at = 0; at < source.stamp.size && !stop;) {
    const auto run = std::span(buffer).first(std::min(std::ssize(buffer), source.stamp.size - at));
    int attempts = 0;
    retry_transient([&] {
      if (attempts++ > 0) file = Descriptor(source.path, O_RDONLY);
      if (file.read(at, run) == std::ssize(run)) return;
      require_unchanged(source, file.stamp());
      throw_io_error(EIO, "read all of", source.path);
    });
    partial.write(at, run);
    at += std::ssize(run);
    copied += std::ssize(run);
  }
  if (stop) return false;
  const Stamp now = file.stamp();
  require_unchanged(source, now);
  if (now.changed_ns != (source.check ? source.check->changed_ns.load() : source.stamp.changed_ns) ||
      now.modified_ns != modified_ns)
    throw IoError(ENODATA, concat(source.path, " changed."));
  return true;
}

bool copy_object(const FileInfo& source, const Descriptor& partial, const std::atomic<bool>& stop,
                 std::atomic<std::int64_t>& copied, std::int64_t requests) {
  constexpr std::int64_t request_bytes = 4 << 20;
  std::vector<std::byte> buffer(std::min(source.stamp.size, requests * request_bytes));
  for (std::int64_t at = 0; at < source.stamp.size && !stop; at += std::ssize(buffer)) {
    const Extent run{at, std::min(std::ssize(buffer), source.stamp.size - at), buffer.data()};
    read_object(source, {&run, 1}, request_bytes);
    partial.write(at, std::span(buffer).first(run.size));
    copied += run.size;
  }
  return !stop;
}

}  // namespace

StageFolder::StageFolder(const std::string& parent, std::int64_t limit)
    : folder_(concat(parent, "/fastshard-cache-", geteuid())), limit_(limit) {
  for (std::size_t slash = 0; (slash = folder_.find('/', slash + 1)) != std::string::npos;) {
    mkdir(folder_.substr(0, slash).c_str(), 0777);
  }
  if (mkdir(folder_.c_str(), 0700) != 0 && errno != EEXIST) throw_io_error(errno, "create", folder_);
  struct stat status{};
  if (lstat(folder_.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
      (status.st_mode & 077) != 0) {
    throw IoError(EACCES,
                  concat(folder_, " is not a folder private to this user. Remove it or choose another."));
  }
}

std::string StageFolder::path_of(const FileInfo& source) const {
  return concat(folder_, '/', name_of(source));
}

bool StageFolder::holds(const FileInfo& source) const {
  return size_at(path_of(source)) == source.stamp.size;
}

// The ledger holds the bytes in use, which spares listing the folder before each copy.
Descriptor StageFolder::open_ledger() const {
  return {folder_ + "/ledger.v1", O_RDWR | O_CREAT | O_NOFOLLOW};
}

void StageFolder::tidy(const std::vector<FileInfo>& files) const {
  std::map<std::string, std::string> current;
  for (const FileInfo& file : files) {
    const std::string name = name_of(file);
    current[name.substr(0, hash_digits)] = name;
  }
  const Descriptor ledger = open_ledger();
  const FileLock lock(ledger, 0);
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder_.c_str()), closedir);
  if (!listing) throw_io_error(errno, "list", folder_);
  std::int64_t total = 0;
  while (const dirent* entry = readdir(listing.get())) {
    const std::string name = entry->d_name;
    if (!is_ours(name)) continue;
    const std::string path = concat(folder_, '/', name);
    const auto found = current.find(name.substr(0, hash_digits));
    if (name.ends_with(".part")) {
      remove_if_abandoned(path);
    } else if (found != current.end() && found->second != name) {
      unlink(path.c_str());
    }
    total += std::max<std::int64_t>(0, size_at(path));
  }
  write_total(ledger, total);
}

bool StageFolder::reserve(const Descriptor& partial, std::int64_t size) const {
  const Descriptor ledger = open_ledger();
  const FileLock lock(ledger, 0);
  std::int64_t total = 0;
  ledger.read(0, std::as_writable_bytes(std::span(&total, 1)));
  const std::int64_t more = size - partial.stamp().size;  // A partial taken over is counted already.
  struct statvfs disk{};
  if (fstatvfs(partial.number(), &disk) != 0) throw_io_error(errno, "examine", folder_);
  const auto capacity = static_cast<std::int64_t>(disk.f_blocks * disk.f_frsize);
  const std::int64_t spare = std::min<std::int64_t>(capacity / 20, std::int64_t{8} << 30);
  if (total + more > limit_ || static_cast<std::int64_t>(disk.f_bavail * disk.f_frsize) - more < spare)
    return false;
  if (size > 0 && fallocate(partial.number(), 0, 0, size) != 0) {
    if (errno != EOPNOTSUPP || ftruncate(partial.number(), size) != 0) return false;
  }
  write_total(ledger, total + more);
  return true;
}

StageFolder::Outcome StageFolder::copy(const FileInfo& source, const std::atomic<bool>& stop,
                                       std::atomic<std::int64_t>& copied, std::int64_t requests) const {
  const std::string path = path_of(source);
  const std::string partial_path = path + ".part";
  if (is_on_ram_disk(source)) {  // Its times say too little, and it is quick to read.
    if (is_open_for_writing(source))
      throw IoError(ETXTBSY, concat(source.path, " is on a RAM disk and open for writing."));
    if (holds(source) && whole_digest(path) != whole_digest(source.path)) unlink(path.c_str());
  }
  if (size_at(path) == source.stamp.size) return Outcome::present;
  const Descriptor partial(partial_path, O_RDWR | O_CREAT | O_NOFOLLOW);
  const FileLock lock(partial, LOCK_NB);
  struct stat named{};
  // Between the open and the lock, the partial's owner may have renamed or removed it.
  if (!lock.held() || lstat(partial_path.c_str(), &named) != 0 || named.st_ino != partial.stamp().inode) {
    return Outcome::in_progress_elsewhere;
  }
  Outcome outcome = Outcome::present;
  try {
    if (size_at(path) != source.stamp.size) {
      outcome = reserve(partial, source.stamp.size) ? Outcome::stopped : Outcome::no_room;
    }
    if (outcome == Outcome::stopped && (source.remote ? copy_object(source, partial, stop, copied, requests)
                                                      : copy_bytes(source, partial, stop, copied))) {
      // After a power cut, a whole-looking name must not hold a hole.
      if (fdatasync(partial.number()) != 0) throw_io_error(errno, "write a copy of", source.path);
      if (rename(partial_path.c_str(), path.c_str()) != 0) throw_io_error(errno, "create", path);
      return Outcome::present;
    }
  } catch (...) {
    unlink(partial_path.c_str());
    throw;
  }
  unlink(partial_path.c_str());
  return outcome;
}

}  // namespace fastshard
