#pragma once

#include "fastshard/base/crew.hpp"
#include "fastshard/base/portion.hpp"
#include "fastshard/dataset/collection.hpp"

namespace fastshard {

class BatchLayout;
class GpuPart;

// Consecutive samples of a pass.
struct Picks {
  std::span<const std::int64_t> indices;  // Into the collection, complemented for repeats.
  std::uint64_t epoch_key = 0;
  std::optional<std::int64_t> first_visit = {};  // Where each position in the pass is a visit of its own.
  std::vector<Pick> drawn = {};                  // From Collection::picks.
  // Where an index is a packed row or a budget's batch, `drawn` has their samples, and this where each one's
  // start, and then the end.
  std::vector<std::int64_t> starts = {};
  std::vector<Interval> pieces = {};  // For each sample of packed rows, as a Draw's.

  std::int64_t size() const { return drawn.empty() ? std::ssize(indices) : std::ssize(drawn); }
  std::int64_t start(std::int64_t index) const { return starts.empty() ? index : starts[index]; }
};

// Samples to write to consecutive places of a batch.
struct Assembly {
  Picks picks;  // Those past `count` are only prefetched.
  std::int64_t count = 0;
  std::span<std::byte* const> batch;  // One buffer per output.
  std::int64_t first_slot = 0;
  // For each sample, `max_inputs` views that were read ahead. Empty, or null, where there are none.
  std::span<const BoxView> ready = {};
  bool stream = false;
  Portion portion = {};  // Of each sample.
  // The same for all portions of a single sample. Without it, the first makes what takes several steps.
  Crew* crew = nullptr;
  // If the batch needs one. It then has the picks, and `first_slot` and `count` are among those.
  const BatchLayout* layout = nullptr;
  GpuPart* gpu = nullptr;  // It takes the jobs of some outputs, whose buffers are then stand-ins.
};

// Of the boxes that had not been read ahead.
struct BytesRead {
  std::int64_t read = 0;
  std::int64_t needed = 0;
  bool staged = false;
};

}  // namespace fastshard
