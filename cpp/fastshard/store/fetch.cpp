#include "fastshard/store/fetch.hpp"

#include <tuple>

namespace fastshard {
namespace {

// Long enough for any file system's full rate, and short enough to share out among threads.
constexpr std::int64_t max_job_bytes = 8 << 20;
// Loads that lie among each other stay together longer, or each job would read their bytes again.
constexpr std::int64_t max_overlapping_job_bytes = 32 << 20;
constexpr std::int64_t max_job_runs = 1 << 17;

void list_extents(Extent extent, std::span<const Load::Step> steps, std::vector<Extent>& extents) {
  if (steps.empty()) {
    extents.push_back(extent);
    return;
  }
  std::int64_t inner_bytes = extent.size;
  for (const Load::Step& step : steps.subspan(1)) inner_bytes *= step.count;
  for (std::int64_t i = 0; i < steps[0].count; ++i) {
    std::byte* target = extent.target != nullptr ? extent.target + i * inner_bytes : nullptr;
    list_extents({extent.offset + steps[0].offset(i), extent.size, target, extent.row_bytes},
                 steps.subspan(1), extents);
  }
}

Load advanced(Load load, std::int64_t in_file, std::int64_t in_memory) {
  load.offset += in_file;
  if (load.target != nullptr) load.target += in_memory;
  return load;
}

}  // namespace

std::byte* Fetch::allocate(std::int64_t bytes) {
  if (bytes > free_bytes_) return nullptr;
  if (free_ == nullptr) free_ = get_buffer_();
  free_bytes_ -= bytes;
  return std::exchange(free_, free_ + bytes);
}

const std::int64_t* Fetch::keep_strides(const Shape& strides) {
  if (strides_.empty() || strides_.back() != strides) strides_.push_back(strides);
  return strides_.back().data();
}

void Fetch::add(const Load& load, std::span<const Load::Step> steps) {
  std::int64_t bytes = load.run_bytes;
  std::int64_t end = load.offset + load.run_bytes;
  for (const Load::Step& step : steps) {
    bytes *= step.count;
    end += step.offset(step.count - 1);
  }
  if (bytes <= max_job_bytes && bytes / load.run_bytes <= max_job_runs) {
    entries_.push_back({load, end, bytes, static_cast<std::int32_t>(steps_.size()),
                        static_cast<std::int32_t>(steps.size())});
    steps_.insert(steps_.end(), steps.begin(), steps.end());
  } else if (steps.empty()) {
    for (std::int64_t done = 0; done < bytes; done += max_job_bytes) {
      Load shorter = advanced(load, done, done);
      shorter.run_bytes = std::min(max_job_bytes, bytes - done);
      add(shorter, {});
    }
  } else if (steps[0].indices != nullptr || steps[0].count == 1) {
    for (std::int64_t i = 0; i < steps[0].count; ++i)
      add(advanced(load, steps[0].offset(i), bytes / steps[0].count * i), steps.subspan(1));
  } else {
    std::vector<Load::Step> half(steps.begin(), steps.end());
    const std::int64_t first = half[0].count /= 2;
    add(load, half);
    half[0].count = steps[0].count - first;
    add(advanced(load, steps[0].offset(first), bytes / steps[0].count * first), half);
  }
}

std::span<const Fetch::Job> Fetch::make_jobs(std::int64_t threads) {
  const auto place = [](const Entry& entry) {
    return std::tuple(entry.load.files, entry.load.file, entry.load.target != nullptr);
  };
  std::ranges::sort(entries_, {},
                    [&](const Entry& entry) { return std::pair(place(entry), entry.load.offset); });
  const std::int64_t most_apart = std::ssize(entries_) / (2 * threads) + 1;
  for (auto first = entries_.begin(); first != entries_.end();) {
    std::int64_t bytes = 0;
    std::int64_t runs = 0;
    std::int64_t end = 0;
    auto next = first;
    const auto joins = [&](const Entry& entry) {
      if (place(entry) != place(*first) || runs >= max_job_runs) return false;
      if (entry.load.offset < end) return bytes + entry.bytes <= max_overlapping_job_bytes;
      const bool small = next - first < most_apart && entry.bytes < (1 << 20);
      return bytes + entry.bytes <= max_job_bytes && (small || entry.load.offset - end < Extent::free_gap);
    };
    do {
      bytes += next->bytes;
      runs += next->bytes / next->load.run_bytes;
      end = std::max(end, next->end);
      ++next;
    } while (next != entries_.end() && joins(*next));
    const std::span<const Entry> taken(first, next);
    add({&first->load.files->shards().files()[first->load.file], [this, taken] { return run(taken); }});
    first = next;
  }
  return jobs_;
}

std::vector<Extent> Fetch::extents_of(std::span<const Entry> entries) const {
  std::vector<Extent> extents;
  extents.reserve(entries.size());
  for (const Entry& entry : entries) {
    const Load& load = entry.load;
    list_extents({load.offset, load.run_bytes, load.target, load.row_bytes},
                 std::span(steps_).subspan(entry.first_step, entry.steps), extents);
  }
  if (!std::ranges::is_sorted(extents, {}, &Extent::offset)) std::ranges::sort(extents, {}, &Extent::offset);
  return extents;
}

Fetch::Done Fetch::run(std::span<const Entry> entries) const {
  const Load& first = entries[0].load;
  const std::vector<Extent> extents = extents_of(entries);
  ShardReader& reader = first.files->reader();
  if (first.target != nullptr) return {requested_bytes(extents), reader.read(first.file, extents)};
  const std::shared_ptr<const OpenFile> file = reader.map(first.file);
  for_each_request(extents, [&](Extent request, std::size_t, std::size_t) {
    file->request(request.offset, request.size);
  });
  for_each_request(extents, [&](Extent request, std::size_t, std::size_t) {
    file->populate(request.offset, request.size);
  });
  return {};  // Mapped bytes are counted as they are used.
}

std::int64_t Fetch::request_bytes() const {
  std::int64_t bytes = 0;
  for (const Entry& entry : entries_) bytes += requested_bytes(extents_of({&entry, 1}));
  return bytes;
}

}  // namespace fastshard
