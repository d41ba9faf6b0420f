#pragma once

#include "fastshard/pipeline/workshop.hpp"

namespace fastshard {

// Samples that are read ahead together: sorted into file order, joined where they touch, and cut into
// jobs. A job reads into the stretch's buffer, or for mapped files into the page cache.
class Stretch {
 public:
  struct Job {
    const Dataset* dataset;
    const Segment* segment;
    bool buffered;
    std::int64_t first_extent;
    std::int64_t extents;
    std::int64_t bytes;
  };

  explicit Stretch(Span covered) : span(std::move(covered)) {}

  // Whether a few of its mapped rows, picked at random, are all in the page cache.
  bool looks_cached(const Workshop& workshop) const;
  // Plans no job for mapped rows unless they are `cold`.
  void plan(Workshop& workshop, bool cold, std::int64_t readers);
  void run(const Job& job, Meter& meter) const;
  // Where the samples from `first` on have been read to; empty if nowhere.
  std::span<const std::byte* const> loaded(std::int64_t first, std::int64_t inputs) const {
    return loaded_.empty() ? std::span<const std::byte* const>{} : std::span(loaded_).subspan(first * inputs);
  }

  const Span span;
  std::vector<Job> jobs;

 private:
  struct Piece;
  std::vector<Piece> list_pieces(const Workshop& workshop, const std::vector<bool>& buffered,
                                 bool cold) const;
  void add_extent(const Piece& piece, const Job& kind, std::byte* target, std::int64_t most_extents);

  Buffer buffer_;
  std::vector<Extent> extents_;
  std::vector<const std::byte*> loaded_;
};

}  // namespace fastshard
