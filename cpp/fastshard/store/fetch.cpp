#include "fastshard/store/fetch.hpp"

#include <tuple>

#include "fastshard/files/direct_read.hpp"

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

auto place_of(const Load& load) { return std::tuple(load.files, load.target != nullptr, load.file); }

// Requests for objects wait side by side, and the statistics must know which bytes were staged.
bool can_share_job(const Load& one, const Load& other) {
  return one.files == other.files && (one.target == nullptr) == (other.target == nullptr) &&
         !one.files->shards().is_remote() && one.files->options().stage.folder.empty();
}

}  // namespace

std::byte* Fetch::allocate(std::int64_t bytes) {
  if (bytes > free_bytes_) return nullptr;
  if (free_ == nullptr) free_ = get_buffer_();
  free_bytes_ -= bytes;
  return std::exchange(free_, free_ + bytes);
}

std::byte* Fetch::allocate(std::int64_t bytes, const Load& load) {
  std::byte* const target = allocate(bytes);
  if (target == nullptr || load.run_bytes < min_direct_bytes) return target;
  const auto gap =
      static_cast<std::int64_t>((load.offset - reinterpret_cast<std::uintptr_t>(target)) % direct_alignment);
  if (gap > direct_.spare_bytes) return target;
  direct_.spare_bytes -= gap;
  free_ += gap;
  return target + gap;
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
  std::ranges::sort(entries_, {},
                    [](const Entry& entry) { return std::pair(place_of(entry.load), entry.load.offset); });
  const std::int64_t most_apart = std::ssize(entries_) / (2 * threads) + 1;
  for (auto first = entries_.begin(); first != entries_.end();) {
    std::int64_t bytes = 0;
    std::int64_t runs = 0;
    std::int64_t end = 0;
    auto next = first;
    const auto joins = [&](const Entry& entry) {
      if (runs >= max_job_runs) return false;
      const bool small = next - first < most_apart && entry.bytes < (1 << 20);
      const bool fits = bytes + entry.bytes <= max_job_bytes;
      if (place_of(entry.load) != place_of(next[-1].load))
        return small && bytes < (1 << 20) && can_share_job(entry.load, first->load);
      if (entry.load.offset < end) return bytes + entry.bytes <= max_overlapping_job_bytes;
      return fits && (small || entry.load.offset - end < Extent::free_gap);
    };
    do {
      if (next != first && place_of(next->load) != place_of(next[-1].load)) end = 0;
      bytes += next->bytes;
      runs += next->bytes / next->load.run_bytes;
      end = std::max(end, next->end);
      ++next;
    } while (next != entries_.end() && joins(*next));
    add_job({first, next});
    first = next;
  }
  return jobs_;
}

void Fetch::add_job(std::span<const Entry> entries) {
  const auto file_of = [](const Entry& entry) {
    return &entry.load.files->shards().files()[entry.load.file];
  };
  if (place_of(entries.front().load) == place_of(entries.back().load))
    return add({file_of(entries[0]), [this, entries] { return run(entries); }});
  auto* const reached = &reached_.emplace_back(file_of(entries[0]));
  const auto run_each = [this, entries, reached, file_of] {
    Done done;
    for (std::size_t first = 0, end = 0; first < entries.size(); first = end) {
      while (end < entries.size() && place_of(entries[end].load) == place_of(entries[first].load)) ++end;
      reached->store(file_of(entries[first]), std::memory_order_relaxed);
      done.bytes += run(entries.subspan(first, end - first)).bytes;
    }
    return done;
  };
  add({file_of(entries[0]), run_each, reached});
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

bool Fetch::goes_direct(const Load& first, std::span<const Extent> extents) const {
  if (direct_.used_share == 0 || !suits_direct_reads(extents)) return false;
  const ShardSet& shards = first.files->shards();
  const double fitting = static_cast<double>(first.files->options().mapped_bytes) /
                         (direct_.used_share * static_cast<double>(shards.bytes()));
  return !stays_cached(shards.files()[first.file], first.offset, fitting);
}

Fetch::Done Fetch::run(std::span<const Entry> entries) const {
  const Load& first = entries[0].load;
  const std::vector<Extent> extents = extents_of(entries);
  ShardReader& reader = first.files->reader();
  if (first.target != nullptr)
    return {requested_bytes(extents), reader.read(first.file, extents, goes_direct(first, extents))};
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
