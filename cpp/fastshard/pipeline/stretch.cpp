#include "fastshard/pipeline/stretch.hpp"

#include <tuple>

namespace fastshard {
namespace {

// Long enough for any file system's full rate, and short enough to share out among threads.
constexpr std::int64_t max_read_bytes = 8 << 20;

bool can_read_ahead(const Array& array) { return !array.interleaved && !array.deflated; }

}  // namespace

struct Stretch::Piece {
  std::int64_t dataset;
  const Segment* segment;
  std::int64_t offset;
  std::int64_t size;
  std::int64_t slot;
};

bool Stretch::looks_cached(const Workshop& workshop) const {
  constexpr int probes = 4;
  const View& view = workshop.assembler.view();
  for (int probe = 0; probe < probes; ++probe) {
    const std::uint64_t bits = derive_key(span.offset, probe);
    std::int64_t index = 0;
    workshop.fill_indices(span, static_cast<std::int64_t>(bits % span.count), {&index, 1});
    const View::Sample sample = view.sample_at(index_of(index));
    const Dataset& dataset = *view.datasets()[sample.dataset];
    if (dataset.inputs().empty() || dataset.reader().io() != Io::mmap) continue;
    const Array& array = *dataset.inputs()[probe % dataset.inputs().size()];
    if (!can_read_ahead(array)) continue;
    const Dataset::Place place = Dataset::locate(array, dataset.first_row(sample.index));
    const auto within = static_cast<std::int64_t>((bits >> 32) % dataset.extent_in(*place.segment));
    if (!dataset.reader().view(*place.segment)->is_cached(place.offset + within)) return false;
  }
  return true;
}

std::vector<Stretch::Piece> Stretch::list_pieces(const Workshop& workshop, const std::vector<bool>& buffered,
                                                 bool cold) const {
  const View& view = workshop.assembler.view();
  const std::int64_t inputs = workshop.assembler.max_inputs();
  std::vector<std::int64_t> indices(span.count);
  workshop.fill_indices(span, 0, indices);
  std::vector<Piece> pieces;
  pieces.reserve(span.count * inputs);
  for (std::int64_t i = 0; i < span.count; ++i) {
    const View::Sample sample = view.sample_at(index_of(indices[i]));
    if (!cold && !buffered[sample.dataset]) continue;
    const Dataset& dataset = *view.datasets()[sample.dataset];
    const std::int64_t row = dataset.first_row(sample.index);
    for (std::int64_t input = 0; input < std::ssize(dataset.inputs()); ++input) {
      if (!can_read_ahead(*dataset.inputs()[input])) continue;
      const Dataset::Place place = Dataset::locate(*dataset.inputs()[input], row);
      pieces.push_back({sample.dataset, place.segment, place.offset, dataset.extent_in(*place.segment),
                        i * inputs + input});
    }
  }
  // Jobs need a file's extents in order, and a view may hold one dataset in several places.
  std::ranges::sort(pieces, {}, [&](const Piece& piece) {
    return std::tuple(view.datasets()[piece.dataset].get(), piece.segment->file, piece.offset);
  });
  return pieces;
}

void Stretch::add_extent(const Piece& piece, const Job& kind, std::byte* target, std::int64_t most_extents) {
  for (std::int64_t done = 0; done < piece.size; done += max_read_bytes) {
    const Extent extent{piece.offset + done, std::min(max_read_bytes, piece.size - done),
                        target != nullptr ? target + done : nullptr};
    const bool same_file = !jobs.empty() && jobs.back().dataset == kind.dataset &&
                           jobs.back().segment->file == kind.segment->file;
    const bool joins =
        same_file && jobs.back().bytes + extent.size <= max_read_bytes &&
        (jobs.back().extents < most_extents || extent.offset - extents_.back().end() < Extent::free_gap);
    if (!joins) jobs.push_back({kind.dataset, kind.segment, kind.buffered, std::ssize(extents_), 0, 0});
    ++jobs.back().extents;
    jobs.back().bytes += extent.size;
    extents_.push_back(extent);
  }
}

void Stretch::plan(Workshop& workshop, bool cold, std::int64_t readers) {
  const auto& datasets = workshop.assembler.view().datasets();
  std::vector<bool> buffered;
  buffered.reserve(datasets.size());
  for (const auto& dataset : datasets) buffered.push_back(dataset->reader().io() == Io::pread);
  const bool any_buffered = std::ranges::count(buffered, true) > 0;
  if (!cold && !any_buffered) return;

  const std::vector<Piece> pieces = list_pieces(workshop, buffered, cold);
  if (any_buffered && !pieces.empty()) {
    buffer_ = workshop.read_pool.acquire(span.count * workshop.assembler.stored_bytes());
    loaded_.resize(span.count * workshop.assembler.max_inputs());
  }
  std::byte* free = buffer_.get();
  const std::int64_t most_extents = std::ssize(pieces) / (2 * readers) + 1;
  for (auto next = pieces.begin(); next != pieces.end();) {
    Piece joined = *next;
    const bool to_buffer = buffered[joined.dataset];
    const std::int64_t gap = to_buffer ? 0 : Extent::free_gap;
    for (; next != pieces.end() && datasets[next->dataset] == datasets[joined.dataset] &&
           next->segment->file == joined.segment->file && next->offset <= joined.offset + joined.size + gap;
         ++next) {
      joined.size = std::max(joined.size, next->offset + next->size - joined.offset);
      if (to_buffer) loaded_[next->slot] = free + (next->offset - joined.offset);
    }
    add_extent(joined, {datasets[joined.dataset].get(), joined.segment, to_buffer, 0, 0, 0},
               to_buffer ? free : nullptr, joined.size < (1 << 20) ? most_extents : 1);
    if (to_buffer) free += joined.size;
  }
}

void Stretch::run(const Job& job, Meter& meter) const {
  const std::int64_t start = monotonic_ns();
  const std::int64_t start_cpu = thread_cpu_ns();
  const auto extents = std::span(extents_).subspan(job.first_extent, job.extents);
  ShardReader& reader = job.dataset->reader();
  if (job.buffered) {
    meter.record_bytes(job.bytes, reader.read(job.segment->file, extents));
  } else {
    const std::shared_ptr<const OpenFile> file = reader.view(*job.segment);
    for (const Extent& extent : extents) file->request(extent.offset, extent.size);
    for (const Extent& extent : extents) file->populate(extent.offset, extent.size);
  }
  meter.record_read(start, start_cpu, span.step);
}

}  // namespace fastshard
