// Objects in a store such as S3. Another process makes the requests, and is reached through a socket.
//
// A request is one message, which carries a new socket for its answer. So there is no state to guard:
// any thread or forked child may ask, and closing the answer's socket cancels the request.
// python/fastshard/_files/objects/fetcher/protocol.py is the other end.
#pragma once

#include <map>

#include "fastshard/files/extent.hpp"
#include "fastshard/files/file_version.hpp"

namespace fastshard {

class ObjectChannel {
 public:
  explicit ObjectChannel(int socket);  // Keeps a duplicate.
  ObjectChannel(const ObjectChannel&) = delete;
  ObjectChannel& operator=(const ObjectChannel&) = delete;
  ~ObjectChannel();

  int socket() const { return socket_; }

 private:
  int socket_;
};

struct Traffic {
  std::atomic<std::int64_t> requests = 0;
  std::atomic<std::int64_t> retries = 0;
  std::atomic<std::int64_t> bytes = 0;
  std::atomic<int> rooms = 0;  // Each AnswerRoom that bounds it.
};

// An object's stamp has its size, and in place of a modification time a number for its version. Its inode
// tells apart what one path names with different queries, and is 0 without one.
struct RemoteObject {
  std::shared_ptr<const ObjectChannel> channel;
  std::shared_ptr<Traffic> traffic;
  std::string address;  // Unlike the file's path it may hold secrets, so it goes in no message.
};

// The objects of a source, as they were when it was searched.
struct ObjectList {
  struct Entry {
    std::int64_t size;
    std::int64_t version;
    std::uint64_t variant;
    std::string address;
    std::string start;  // Its first bytes, as far as they have been fetched.
  };

  std::shared_ptr<const ObjectChannel> channel;
  std::shared_ptr<Traffic> traffic = std::make_shared<Traffic>();
  std::map<std::string, Entry> entries = {};
};

inline constexpr std::int64_t max_requests_of_a_read = 8;  // At once.

// Fills sorted extents with the version that was opened, or throws. Failed requests have been retried.
void read_object(const FileInfo& file, std::span<const Extent> extents,
                 std::int64_t max_request_bytes = 8 << 20);
std::string read_object_text(const FileInfo& file, std::int64_t offset, std::int64_t size);

// While this lasts, its thread gives up waiting for objects once `stop` is set.
class StopWaiting {
 public:
  explicit StopWaiting(const std::atomic<bool>& stop);
  StopWaiting(const StopWaiting&) = delete;
  StopWaiting& operator=(const StopWaiting&) = delete;
  ~StopWaiting();

 private:
  const std::atomic<bool>* outer_;
};

// `check` is called now and then by the main thread while it waits for objects, and may throw.
void set_interrupt_check(void (*check)());
// Throws if this thread is to stop waiting, for either reason.
void check_interrupt();

}  // namespace fastshard
