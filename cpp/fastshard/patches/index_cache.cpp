#include "fastshard/patches/index_cache.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <ctime>

#include "fastshard/files/scan.hpp"
#include "fastshard/sampling/random.hpp"

namespace fastshard {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t name_digits = 16;
constexpr std::string_view suffix = ".places";
constexpr std::int64_t max_files = 4096;
constexpr std::time_t abandoned_after = 24 * 3600;

std::string hex(std::uint64_t number) {
  std::string digits;
  for (int shift = 60; shift >= 0; shift -= 4) digits += "0123456789abcdef"[(number >> shift) & 15];
  return digits;
}

void make_folders(const std::string& folder) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = folder.find('/', end + 1);
    mkdir(folder.substr(0, end).c_str(), 0700);
  }
}

template <class Found>
using Decode = std::optional<Found> (*)(std::string_view, std::string_view);

template <class Found>
std::optional<Found> load(const std::string& path, const std::string& question, std::int64_t max_bytes,
                          Decode<Found> decode) {
  try {
    const Descriptor file(path, O_RDONLY | O_NONBLOCK);
    const std::int64_t size = file.stamp().size;
    if (size > max_bytes) return std::nullopt;
    std::optional<Found> index = decode(file.read_text(0, size), question);
    if (index) futimens(file.number(), nullptr);  // Marks it as used.
    return index;
  } catch (const IoError&) {
    return std::nullopt;
  }
}

// Makes room for a new file, and removes what killed processes left behind.
void evict(const std::string& folder, std::int64_t room) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (!listing) return;
  std::vector<std::tuple<std::time_t, std::int64_t, std::int64_t, std::string>> files;
  while (const dirent* entry = readdir(listing.get())) {
    const std::string_view name = entry->d_name;
    const std::string path = concat(folder, '/', name);
    struct stat status{};
    if (name.find_first_not_of("0123456789abcdef") != name_digits ||
        !name.substr(name_digits).starts_with(suffix) || lstat(path.c_str(), &status) != 0) {
      continue;
    }
    if (name.ends_with(suffix)) {
      files.emplace_back(status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_size, path);
    } else if (std::time(nullptr) - status.st_mtim.tv_sec > abandoned_after) {
      unlink(path.c_str());
    }
  }
  std::ranges::sort(files, std::greater());
  std::int64_t kept = 0;
  for (const auto& [seconds, nanoseconds, size, path] : files) {
    room -= size;
    if (room < 0 || ++kept >= max_files) unlink(path.c_str());
  }
}

// No sync is needed: a file that a crash leaves incomplete fails its digest.
void save(const std::string& path, const std::string& bytes) {
  const std::uint64_t unique = derive_key(getpid(), Clock::now().time_since_epoch().count());
  const std::string partial = concat(path, '.', hex(unique));
  try {
    Descriptor(partial, O_WRONLY | O_CREAT | O_EXCL).write(0, std::as_bytes(std::span(bytes)));
    if (rename(partial.c_str(), path.c_str()) != 0) unlink(partial.c_str());
  } catch (const IoError&) {
    unlink(partial.c_str());
  }
}

// The lock of the process that scans. Its file holds that scan's progress.
class Claim {
 public:
  explicit Claim(std::string path)
      : path_(std::move(path)),
        number_(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600)) {}
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() {
    if (owned_) {
      unlink(path_.c_str());
      flock(number_, LOCK_UN);  // Closing is not enough while a forked child holds the descriptor too.
    }
    if (number_ >= 0) close(number_);
  }

  // False while another process has it. Where files cannot be locked, everyone scans.
  bool take() {
    if (number_ < 0) return true;
    if (flock(number_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return false;
    // If its owner has finished but could not save, those who waited must not scan one after the other.
    struct stat status{};
    owned_ = fstat(number_, &status) == 0 && status.st_nlink > 0;
    if (!owned_) flock(number_, LOCK_UN);
    return true;
  }

  void publish(double done) const {
    if (owned_) std::ignore = pwrite(number_, &done, sizeof done, 0);
  }

  double published() const {
    double done = 0;
    return pread(number_, &done, sizeof done, 0) == sizeof done && done >= 0 && done <= 1 ? done : 0;
  }

 private:
  std::string path_;
  int number_;
  bool owned_ = false;
};

void wait_for_turn(Claim& claim, double patience, const ScanProgress& progress) {
  double done = 0;
  auto moved = Clock::now();
  while (!claim.take() && std::chrono::duration<double>(Clock::now() - moved).count() < patience) {
    if (const double now = claim.published(); now != done) {
      done = now;
      moved = Clock::now();
    }
    progress(done);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

template <class Found>
Found find_or_scan(const IndexCache& cache, const std::string& question,
                   const std::function<Found(const ScanProgress&)>& scan, const ScanProgress& progress,
                   Decode<Found> decode) {
  const auto& [folder, max_bytes, patience] = cache;
  if (folder.empty()) return scan(progress);
  const std::string path = concat(folder, '/', hex(digest_of(concat(place_index_version, question))), suffix);
  if (std::optional<Found> found = load(path, question, max_bytes, decode)) return std::move(*found);
  make_folders(folder);
  Claim claim(path + ".lock");
  wait_for_turn(claim, patience, progress);
  if (std::optional<Found> found = load(path, question, max_bytes, decode)) return std::move(*found);
  Found index = scan([&](double done) {
    claim.publish(done);
    progress(done);
  });
  if (const std::string bytes = encode_index(index, question); std::ssize(bytes) <= max_bytes) {
    evict(folder, max_bytes - std::ssize(bytes));
    save(path, bytes);
  }
  return index;
}

}  // namespace

PlaceIndex IndexCache::get(const std::string& question,
                           const std::function<PlaceIndex(const ScanProgress&)>& scan,
                           const ScanProgress& progress) const {
  return find_or_scan<PlaceIndex>(*this, question, scan, progress, decode_index);
}

Starts IndexCache::get_starts(const std::string& question,
                              const std::function<Starts(const ScanProgress&)>& scan,
                              const ScanProgress& progress) const {
  return find_or_scan<Starts>(*this, question, scan, progress, decode_starts);
}

}  // namespace fastshard
