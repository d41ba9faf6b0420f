#pragma once

#include "fastshard/pipeline/read_ahead.hpp"
#include "fastshard/pipeline/shared_sample.hpp"

namespace fastshard {

namespace cuda {
class Parcel;
}  // namespace cuda

// Where a batch is to be written: at an address for each field, into a parcel for a GPU, or else into buffers
// from the pools.
struct Targets {
  std::vector<std::byte*> addresses = {};
  std::shared_ptr<cuda::Parcel> parcel = {};
};

struct Batch {
  std::int64_t epoch = 0;
  std::int64_t step = 0;
  std::int64_t size = 0;
  std::vector<Buffer> buffers;    // One per field, in C order. They are yours while you hold them.
  std::int64_t read_bytes = 0;    // Its share of what was read ahead, and what was read while it was made.
  std::int64_t needed_bytes = 0;  // In its samples' boxes.
  std::shared_ptr<const BatchLayout> layout = {};  // Null if it is simply `size` samples, stacked.
  // In place of the buffers, until a GpuStream has made it.
  std::shared_ptr<cuda::Parcel> parcel = {};
  Span span = {};

  // Of a field, whose type the loader gives.
  Shape shape(const TensorType& type, std::size_t field) const;
};

// Cuts the making of batches into tasks, oldest first, for whichever thread asks. No task waits for another.
//
// A lot is a batch, or a group of small ones, as far as one read group goes. It is opened, assembled and
// verified, and several are in flight at once. The caller's lock guards all but `reader` and `run`.
class BatchMaker {
  struct Lot;

 public:
  enum class Phase : std::uint8_t { open, assemble, verify, done };
  struct Task {
    Lot* lot;
    Phase phase;
    std::int64_t offset = 0;  // In the stream.
    std::int64_t count = 0;
    Portion portion = {};  // Of a sample, or of the files to verify.
    std::shared_ptr<SharedSample> sample = {};
    std::int64_t start_ns = 0;
    std::int64_t end_ns = 0;
    std::exception_ptr error = {};
    bool settles = false;  // Whether the error is gone if the lot is made again.
  };

  BatchMaker(Pipeline& pipeline, const Route& route);

  ReadAhead& reader() { return reader_; }
  void request(Span span, Targets targets);
  std::int64_t requested() const { return std::ssize(requests_); }  // And not yet collected.

  // Only with `may_wait` is there a task that waits for reads, and only if there is no other.
  bool has_task(bool may_wait);
  std::optional<Task> take(bool may_wait);
  void run(Task& task, const Poll& poll);
  void finish(const Task& task);
  // Moves the batches that are next in order to `ready`, or else sets `error` if it is next. Returns up to
  // which sample the reads are no longer needed, or nothing if no lot has ended.
  std::optional<std::int64_t> collect(std::deque<Batch>& ready, std::exception_ptr& error);

  // Whether the work in hand pays for waking a thread.
  bool is_worth_sharing() const;
  // What one thread would need for a batch, judged by the last lot.
  std::chrono::nanoseconds solo_time() const { return solo_time_; }
  // The file that most likely holds things up, or null.
  const FileInfo* slowest_file();

 private:
  struct Request {
    Span span;
    std::vector<std::byte*> targets;
    Batch batch;
  };
  struct Lot {
    bool has_task() const;
    void start();

    std::vector<Request*> requests;
    std::vector<BytesRead> bytes;  // For each of them.
    std::mutex counting;           // For those.
    std::int64_t from = 0;
    std::int64_t to = 0;
    const ReadGroup* group = nullptr;
    std::unique_ptr<Lease> lease;
    Phase phase = Phase::open;
    Task next{this, Phase::assemble};  // What is left of the phase starts here.
    std::int64_t running = 0;
    std::int64_t opened_ns = 0;
    std::int64_t work_ns = 0;
    std::exception_ptr error;
    bool settles = false;
  };

  bool can_open(bool may_wait);
  Task start_lot();
  Task cut(Lot& lot) const;
  void open(Lot& lot, const Poll& poll);
  void start_batch(Request& request);
  void assemble(const Task& task);
  BytesRead assemble_laid_out(const Task& task, const Request& request, std::int64_t from,
                              std::int64_t count);
  BytesRead assemble_part(const Lot& lot, const Batch& batch, Assembly assembly);
  void verify(const Lot& lot, Portion portion);
  void account(const Lot& lot);
  Buffer buffer_for(std::size_t output, const Batch& batch);

  Pipeline& pipeline_;
  const std::int64_t sample_bytes_;  // As a measure of work.
  ReadAhead reader_;
  std::vector<const Dataset*> remapped_;  // Those too large to stay mapped.
  std::deque<Request> requests_;
  std::int64_t unopened_ = 0;  // The last requests, which lots do not yet cover to their ends.
  std::int64_t opened_to_ = 0;
  std::deque<Lot> lots_;
  std::deque<std::unique_ptr<Lease>> leases_;  // Used in turn, so that none keeps old mappings for long.
  std::int64_t collected_ns_ = 0;
  std::chrono::nanoseconds solo_time_{};
};

}  // namespace fastshard
