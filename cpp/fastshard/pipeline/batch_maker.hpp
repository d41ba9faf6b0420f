#pragma once

#include "fastshard/pipeline/read_ahead.hpp"

namespace fastshard {

struct Batch {
  std::int64_t epoch = 0;
  std::int64_t step = 0;
  std::int64_t size = 0;
  std::vector<Buffer> buffers;  // One per field, in C order. They are yours while you hold them.
};

// Fills batches from what has been read ahead, on all of the loader's threads.
class BatchMaker {
 public:
  struct Request {
    Span span;
    std::vector<std::byte*> targets;  // One per field. Taken from the pools if empty.
  };

  BatchMaker(Workshop& workshop, const Route& route) : workshop_(workshop), reader_(workshop, route) {}

  ReadAhead& reader() { return reader_; }
  // With `alone`, only the calling thread works.
  std::vector<Batch> make(std::vector<Request> requests, bool alone, const Poll& poll);
  // The file that most likely holds things up, or null.
  const FileInfo* slowest_file();

 private:
  struct Task {
    const Request* request;
    std::int64_t first;
    std::int64_t count;
    std::int64_t known;  // Samples from `first` on that this stretch covers.
    std::int64_t part;
    std::int64_t parts;
  };

  std::vector<Task> cut(const std::vector<Request>& requests, std::int64_t from, std::int64_t to) const;
  void run(const Task& task, const Stretch& stretch, Lease& lease) const;

  Workshop& workshop_;
  ReadAhead reader_;
  std::atomic<const FileInfo*> opening_ = nullptr;
};

}  // namespace fastshard
