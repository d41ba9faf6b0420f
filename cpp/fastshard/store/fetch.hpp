#pragma once

#include <deque>

#include "fastshard/files/shard_reader.hpp"
#include "fastshard/store/box.hpp"

namespace fastshard {

// Equal runs of one file, at the points of a grid, to be put side by side in memory.
struct Load {
  struct Step {
    std::int64_t count;
    std::int64_t stride;
    const std::int64_t* indices;  // Multiples of the stride; null for 0, 1, 2, ...

    std::int64_t offset(std::int64_t entry) const {
      return stride * (indices != nullptr ? indices[entry] : entry);
    }
  };

  const Files* files;
  std::int64_t file;
  std::int64_t offset;
  std::int64_t run_bytes;
  std::int64_t row_bytes;
  std::byte* target;  // Null to bring them only as far as the page cache.
};

// The reading for a group of samples: stores add what they need, and it is cut into jobs for threads.
class Fetch {
 public:
  struct Done {
    std::int64_t bytes = 0;
    bool staged = false;
  };
  struct Job {
    const FileInfo* file;  // To name if it stalls.
    std::function<Done()> run;
  };

  // `get_buffer` gives `buffer_bytes` of memory, and is called only if some is needed.
  Fetch(std::int64_t buffer_bytes, std::function<std::byte*()> get_buffer)
      : free_bytes_(buffer_bytes), get_buffer_(std::move(get_buffer)) {}

  // Null if there is no room. The store must then serve those boxes when they are asked for.
  std::byte* allocate(std::int64_t bytes);
  // A copy that lasts as long as this.
  const std::int64_t* keep_strides(const Shape& strides);
  BoxView* keep_views(std::size_t count) { return views_.emplace_back(count).data(); }
  // `steps` run from the outermost to the innermost.
  void add(const Load& load, std::span<const Load::Step> steps);
  void add(Job job) { jobs_.push_back(std::move(job)); }

  // Loads are sorted into file order, and those that lie close together go to one job. Call it once.
  std::span<const Job> make_jobs(std::int64_t threads);
  // What the loads would ask of storage, gaps included.
  std::int64_t request_bytes() const;

  // For stores that read whole items, which several boxes may need: where each goes, by its set and number.
  std::map<std::pair<const void*, std::int64_t>, std::byte*> targets;

 private:
  struct Entry {
    Load load;
    std::int64_t end;
    std::int64_t bytes;
    std::int32_t first_step;
    std::int32_t steps;
  };

  std::vector<Extent> extents_of(std::span<const Entry> entries) const;
  Done run(std::span<const Entry> entries) const;

  std::int64_t free_bytes_;
  std::function<std::byte*()> get_buffer_;
  std::byte* free_ = nullptr;
  std::deque<Shape> strides_;
  std::vector<std::vector<BoxView>> views_;
  std::vector<Entry> entries_;
  std::vector<Load::Step> steps_;
  std::vector<Job> jobs_;
};

}  // namespace fastshard
