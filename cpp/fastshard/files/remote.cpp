#include "fastshard/files/remote.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <deque>
#include <thread>

#include "fastshard/files/answer_room.hpp"

namespace fastshard {
namespace {

// Fetching this much more costs less than the wait for another answer.
constexpr std::int64_t max_gap_in_row = 256 << 10;
constexpr std::int64_t max_awaited_bytes = 32 << 20;
constexpr std::int64_t small_read_bytes = 16 << 10;

thread_local const std::atomic<bool>* stop_flag = nullptr;
std::atomic<void (*)()> interrupt_check = nullptr;

struct Frame {
  enum Kind : std::int8_t { data, retry };  // An error has its errno negated, and a message.
  std::int32_t kind;
  std::int32_t size;
};

// The bytes of one request, as they arrive.
class Answer {
 public:
  Answer(const FileInfo& file, std::int64_t offset, std::int64_t size, AnswerRoom::Claim claim)
      : file_(file), claim_(std::move(claim)), left_(size) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
      throw_io_error(errno, "ask for", file.path);
    own_.number = ends[0];
    const Socket other{ends[1]};
    send(concat("read ", offset, ' ', size, ' ', file.stamp.size, ' ', file.stamp.modified_ns, ' ',
                file.remote->address),
         other.number);
    ++file.remote->traffic->requests;
  }
  Answer(const Answer&) = delete;
  Answer& operator=(const Answer&) = delete;
  ~Answer() { shutdown(own_.number, SHUT_RDWR); }  // A child forked meanwhile keeps the socket open.

  // Without a target the bytes are dropped.
  void take(std::byte* target, std::int64_t size) {
    while (size > 0) {
      std::int64_t count = 0;
      if (held_.empty() && target != nullptr && size >= std::min(small_read_bytes, left_)) {
        count = receive_data(target, size);
      } else {
        if (held_.empty()) hold_more();
        count = std::min(size, std::ssize(held_));
        if (target != nullptr) std::memcpy(target, held_.data(), count);
        held_ = held_.subspan(count);
      }
      if (target != nullptr) target += count;
      size -= count;
    }
  }

 private:
  struct Socket {
    explicit Socket(int given = -1) : number(given) {}
    Socket(const Socket&) = delete;
    Socket& operator=(const Socket&) = delete;
    ~Socket() { close(number); }
    int number;
  };

  [[noreturn]] void lost() const {
    throw IoError(EIO, concat("Cannot read ", file_.path,
                              ": the process that fetches objects has ended, perhaps for lack of memory. "
                              "Make the Dataset again."));
  }

  void wait(int socket, short event) const {
    std::array<pollfd, 2> watched{{{socket, event, 0}, {file_.remote->channel->socket(), 0, 0}}};
    do {
      check_interrupt();
    } while (poll(watched.data(), watched.size(), 50) <= 0);
    if (watched[1].revents != 0) lost();
  }

  void send(std::string text, int attached) const {
    iovec content{text.data(), text.size()};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof attached)> control{};
    msghdr message{};
    message.msg_iov = &content;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(sizeof attached);
    std::memcpy(CMSG_DATA(header), &attached, sizeof attached);
    const int channel = file_.remote->channel->socket();
    while (sendmsg(channel, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
      if (errno == EPIPE || errno == ECONNRESET) lost();
      if (errno != EAGAIN && errno != EINTR) throw_io_error(errno, "ask for", file_.path);
      wait(channel, POLLOUT);
    }
  }

  std::int64_t receive(void* target, std::int64_t size) const {
    while (true) {
      const std::int64_t count = recv(own_.number, target, size, MSG_DONTWAIT);
      if (count > 0) return count;
      if (count == 0 || (errno != EAGAIN && errno != EINTR)) lost();
      wait(own_.number, POLLIN);
    }
  }

  void receive_all(std::span<std::byte> out) const {
    while (!out.empty()) out = out.subspan(receive(out.data(), std::ssize(out)));
  }

  std::int64_t receive_data(std::byte* target, std::int64_t size) {
    Traffic& traffic = *file_.remote->traffic;
    while (in_frame_ == 0) {
      Frame frame{};
      receive_all(std::as_writable_bytes(std::span(&frame, 1)));
      if (frame.kind < 0) {
        std::string message(frame.size, '\0');
        receive_all(std::as_writable_bytes(std::span(message)));
        throw IoError(-frame.kind, message);
      }
      if (frame.kind == Frame::retry) {
        ++traffic.requests;
        ++traffic.retries;
      }
      in_frame_ = frame.size;
    }
    const std::int64_t count = receive(target, std::min(size, in_frame_));
    in_frame_ -= count;
    left_ -= count;
    traffic.bytes += count;
    return count;
  }

  // Short runs pass through a buffer, which spares a system call for each.
  void hold_more() {
    constexpr std::int64_t buffer_bytes = 4 * small_read_bytes;
    if (!buffer_) buffer_ = std::make_unique_for_overwrite<std::byte[]>(buffer_bytes);
    held_ = {buffer_.get(), static_cast<std::size_t>(receive_data(buffer_.get(), buffer_bytes))};
  }

  const FileInfo& file_;
  AnswerRoom::Claim claim_;
  Socket own_;
  std::int64_t left_;  // To be received.
  std::int64_t in_frame_ = 0;
  std::unique_ptr<std::byte[]> buffer_;
  std::span<const std::byte> held_;
};

struct JoinedExtents {
  std::int64_t size;
  std::span<const Extent> extents;
};

// Longer ones are cut up, and ones that overlap may come out of order by that.
std::vector<Extent> within_limit(std::span<const Extent> extents, std::int64_t limit) {
  std::vector<Extent> runs;
  runs.reserve(extents.size());
  for (const Extent& extent : extents) {
    for (std::int64_t at = 0; at < extent.size; at += limit)
      runs.push_back(
          {extent.offset + at, std::min(limit, extent.size - at), extent.target + at, extent.row_bytes});
  }
  if (!std::ranges::is_sorted(runs, {}, &Extent::offset)) std::ranges::sort(runs, {}, &Extent::offset);
  return runs;
}

// A gap as long as a row could be another rank's, so it is fetched only if it is small beside the rest.
std::vector<JoinedExtents> join_extents(std::span<const Extent> extents, std::int64_t limit) {
  std::vector<JoinedExtents> requests;
  while (!extents.empty()) {
    const std::int64_t start = extents[0].offset;
    std::int64_t end = extents[0].end();
    std::size_t count = 1;
    for (; count < extents.size(); ++count) {
      const Extent& next = extents[count];
      const std::int64_t gap =
          std::max({Extent::free_gap, next.size / 16, std::min(next.row_bytes, max_gap_in_row)});
      if (next.offset - end >= gap || next.end() - start > limit) break;
      end = std::max(end, next.end());
    }
    requests.push_back({end - start, extents.first(count)});
    extents = extents.subspan(count);
  }
  return requests;
}

void scatter(Answer& answer, std::span<const Extent> extents) {
  Extent farthest{extents[0].offset};
  for (const Extent& extent : extents) {
    const std::int64_t known = std::min(farthest.end() - extent.offset, extent.size);
    if (known > 0) std::memcpy(extent.target, farthest.target + (extent.offset - farthest.offset), known);
    if (known < 0) answer.take(nullptr, -known);
    if (known == extent.size) continue;
    const std::int64_t first = std::max<std::int64_t>(known, 0);
    answer.take(extent.target + first, extent.size - first);
    farthest = extent;
  }
}

}  // namespace

ObjectChannel::ObjectChannel(int socket) : socket_(fcntl(socket, F_DUPFD_CLOEXEC, 3)) {
  if (socket_ < 0) throw_io_error(errno, "reach", "the process that fetches objects");
}

ObjectChannel::~ObjectChannel() { close(socket_); }

void read_object(const FileInfo& file, std::span<const Extent> extents, std::int64_t max_request_bytes) {
  const Traffic& traffic = *file.remote->traffic;
  max_request_bytes = AnswerRoom::request_bytes(traffic, max_request_bytes);
  const std::vector<Extent> runs = within_limit(extents, max_request_bytes);
  if (std::ranges::any_of(runs, [&](const Extent& run) { return run.end() > file.stamp.size; }))
    throw FormatError(concat(file.path, " is truncated: it ends at byte ", file.stamp.size, '.'));
  const std::vector<JoinedExtents> requests = join_extents(runs, max_request_bytes);
  std::deque<Answer> answers;
  std::int64_t awaited = 0;
  auto next = requests.begin();
  for (const JoinedExtents& request : requests) {
    while (next != requests.end() && std::ssize(answers) < max_requests_of_a_read &&
           awaited <= max_awaited_bytes) {
      if (AnswerRoom::Claim claim(traffic, next->size); claim.granted()) {
        answers.emplace_back(file, next->extents[0].offset, next->size, std::move(claim));
        awaited += (next++)->size;
      } else if (answers.empty()) {  // Waiting while it holds room could block all threads.
        check_interrupt();
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      } else {
        break;
      }
    }
    scatter(answers.front(), request.extents);
    answers.pop_front();
    awaited -= request.size;
  }
}

std::string read_object_text(const FileInfo& file, std::int64_t offset, std::int64_t size) {
  std::string text(std::clamp<std::int64_t>(file.stamp.size - offset, 0, size), '\0');
  const Extent extent{offset, std::ssize(text), reinterpret_cast<std::byte*>(text.data())};
  read_object(file, {&extent, 1});
  return text;
}

StopWaiting::StopWaiting(const std::atomic<bool>& stop) : outer_(std::exchange(stop_flag, &stop)) {}

StopWaiting::~StopWaiting() { stop_flag = outer_; }

void set_interrupt_check(void (*check)()) { interrupt_check = check; }

void check_interrupt() {
  if (stop_flag != nullptr && *stop_flag) throw IoError(ECANCELED, "Reading was stopped.");
  using Clock = std::chrono::steady_clock;
  thread_local Clock::time_point checked;
  const Clock::time_point now = Clock::now();
  if (now - checked < std::chrono::milliseconds(40)) return;
  checked = now;
  if (auto* const check = interrupt_check.load(); check != nullptr && syscall(SYS_gettid) == getpid())
    check();
}

}  // namespace fastshard
