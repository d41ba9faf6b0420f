#pragma once

#include "fastshard/pipeline/read_ahead.hpp"

namespace fastshard {

struct Batch {
  std::int64_t epoch = 0;
  std::int64_t step = 0;
  std::int64_t size = 0;
  std::vector<Buffer> buffers;    // One per field, in C order. They are yours while you hold them.
  std::int64_t read_bytes = 0;    // Its share of what was read ahead, and what was read while it was made.
  std::int64_t needed_bytes = 0;  // In its samples' boxes.
};

// Fills batches from what has been read ahead, on all of the loader's threads.
class BatchMaker {
 public:
  struct Request {
    Span span;
    std::vector<std::byte*> targets;  // One per field. Taken from the pools if empty.
  };

  BatchMaker(Pipeline& pipeline, const Route& route);

  ReadAhead& reader() { return reader_; }
  // With `alone`, only the calling thread works.
  std::vector<Batch> make(std::vector<Request> requests, bool alone, const Poll& poll);
  // Of the calling thread, in all calls of `make`.
  std::int64_t shared_cpu_ns() const { return shared_cpu_ns_; }
  // The file that most likely holds things up, or null.
  const FileInfo* slowest_file();

 private:
  struct Task {
    const Request* request;
    std::int64_t first;
    std::int64_t count;
    std::int64_t known;  // Samples from `first` on that this group covers.
    Portion portion;
    std::shared_ptr<Crew> crew;
  };

  std::vector<Task> cut(const std::vector<Request>& requests, std::int64_t from, std::int64_t to) const;
  BytesRead run(const Task& task, const ReadGroup& group);
  // Returns each task's bytes.
  std::vector<BytesRead> assemble(const std::vector<Task>& tasks, const ReadGroup& group,
                                  std::int64_t samples, bool alone);
  Buffer buffer_for(std::size_t output, std::int64_t samples);

  Pipeline& pipeline_;
  ReadAhead reader_;
  Lease lease_;
  std::vector<const Dataset*> remapped_;  // Those too large to stay mapped.
  std::int64_t shared_cpu_ns_ = 0;        // What the calling thread has spent beside the others.
};

}  // namespace fastshard
