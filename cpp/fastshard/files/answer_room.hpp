// A bound on the answers that the process which fetches objects holds, until they have been received.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace fastshard {

struct Traffic;

// While this lasts, reads of the watched sources await no more bytes than all rooms have together. Those are
// one pool, because loaders may share a source. It takes no lock, so a forked child can go on reading.
class AnswerRoom {
 public:
  explicit AnswerRoom(std::int64_t bytes);
  AnswerRoom(const AnswerRoom&) = delete;
  AnswerRoom& operator=(const AnswerRoom&) = delete;
  ~AnswerRoom();

  void watch(std::shared_ptr<Traffic> traffic);

  // Several requests of this size fit.
  static std::int64_t request_bytes(const Traffic& traffic, std::int64_t wanted);

  // The room of one answer.
  class Claim {
   public:
    Claim(const Traffic& traffic, std::int64_t bytes);
    Claim(Claim&& other) noexcept;
    Claim& operator=(Claim&&) = delete;
    ~Claim();

    bool granted() const { return bytes_ >= 0; }

   private:
    std::int64_t bytes_ = 0;
  };

 private:
  std::int64_t bytes_;
  std::vector<std::shared_ptr<Traffic>> watched_;
};

}  // namespace fastshard
