#include "fastshard/files/content.hpp"

#include <algorithm>
#include <future>

#include "fastshard/chunks/sparse_rows.hpp"
#include "fastshard/files/remote.hpp"
#include "fastshard/files/scan.hpp"
#include "fastshard/sampling/random.hpp"

namespace fastshard {
namespace {

constexpr std::size_t probes_per_array = 4;
constexpr std::int64_t probe_bytes = 2048;
constexpr std::size_t requests_at_once = 32;

struct Probe {
  const FileInfo* file = nullptr;
  std::int64_t offset = 0;
  std::int64_t size = 0;
};

// The probes go from the first of `count` things to the last.
std::size_t spread(std::size_t probe, std::size_t count) {
  return (count - 1) * probe / (probes_per_array - 1);
}

// The description has yet to be checked, so its numbers may be anything.
Probe within(const FileInfo& file, double offset, double size, double share) {
  const auto clamped = [&](double at) {
    return static_cast<std::int64_t>(std::clamp(at, 0.0, static_cast<double>(file.stamp.size)));
  };
  const std::int64_t first = clamped(offset);
  const std::int64_t length = std::max<std::int64_t>(clamped(offset + size) - first, 0);
  const std::int64_t taken = std::min(length, probe_bytes);
  return {&file, first + static_cast<std::int64_t>(static_cast<double>(length - taken) * share), taken};
}

// A sparse matrix is known by its values.
PlacedDescription holder_of(const PlacedDescription& placed) {
  if (!placed.description->sparse) return placed;
  const chunks::Description& values = placed.description->sparse->values;
  return {&values, placed.file, placed.parts.first(std::min(values.parts.size(), placed.parts.size()))};
}

Probe probe_of(const PlacedDescription& placed, std::size_t probe) {
  const chunks::Description& description = *placed.description;
  const double share = (static_cast<double>(probe) + 0.5) / probes_per_array;
  if (description.memory) return {};
  if (const auto& runs = description.runs; runs && !runs->offsets.empty()) {
    const std::size_t run = spread(probe, runs->offsets.size());
    const double size = static_cast<double>(runs->starts.at(run + 1) - runs->starts[run]) *
                        static_cast<double>(description.info.strides.at(0));
    return within(*placed.file, static_cast<double>(runs->offsets[run]), size, share);
  }
  if (!description.chunking) {
    const ArrayInfo& info = description.info;
    auto lowest = static_cast<double>(info.offset);
    auto size = static_cast<double>(info.item_size);
    for (std::size_t axis = 0; axis < std::min(info.shape.size(), info.strides.size()); ++axis) {
      if (info.shape[axis] < 1) return {};
      const double reach =
          static_cast<double>(info.shape[axis] - 1) * static_cast<double>(info.strides[axis]);
      lowest += std::min(reach, 0.0);
      size += std::abs(reach);
    }
    return within(*placed.file, lowest, size, share);
  }
  const chunks::PieceTable& table = description.chunking->table;
  if (table.offsets.empty()) {
    if (placed.parts.empty()) return {};
    const FileInfo& part = placed.parts[spread(probe, placed.parts.size())];
    return within(part, 0, static_cast<double>(part.stamp.size), share);
  }
  const std::size_t row = spread(probe, table.offsets.size());
  const bool in_part = row < table.parts.size();
  if (row >= table.sizes.size() || (in_part && table.parts[row] >= placed.parts.size())) return {};
  return within(in_part ? placed.parts[table.parts[row]] : *placed.file,
                static_cast<double>(table.offsets[row]), table.sizes[row], share);
}

std::string read_probe(const Probe& probe) {
  if (probe.size == 0) return {};
  if (probe.file->remote) return read_object_text(*probe.file, probe.offset, probe.size);
  std::string bytes;
  retry_transient(
      [&] { bytes = Descriptor::for_data(probe.file->path).read_text(probe.offset, probe.size); });
  return bytes;
}

// A few local files are read in turn. Anything more is mostly waiting, which threads do together.
std::vector<std::uint64_t> digests_of(const std::vector<Probe>& probes, const Poll& poll) {
  std::vector<std::uint64_t> digests(probes.size());
  std::atomic<std::size_t> next = 0;
  std::atomic<bool> stop = false;
  const auto work = [&] {
    const StopWaiting stoppable(stop);
    for (std::size_t at = next++; at < probes.size() && !stop; at = next++)
      digests[at] = digest_of(read_probe(probes[at]));
  };
  const auto reads = std::ranges::count_if(probes, [](const Probe& probe) { return probe.size > 0; });
  const bool remote =
      std::ranges::any_of(probes, [](const Probe& probe) { return probe.size > 0 && probe.file->remote; });
  const std::size_t wanted = std::min<std::size_t>(remote ? reads : reads / 16, requests_at_once);
  if (wanted == 0) work();
  std::vector<std::future<void>> threads;
  try {
    while (threads.size() < wanted) threads.push_back(std::async(std::launch::async, work));
    for (std::future<void>& thread : threads) {
      while (thread.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
        if (poll) poll();
      }
      thread.get();
    }
  } catch (...) {
    stop = true;
    throw;
  }
  return digests;
}

}  // namespace

std::vector<std::uint64_t> stored_digests(const std::vector<std::vector<PlacedDescription>>& arrays,
                                          const Poll& poll) {
  std::vector<Probe> probes;
  for (const std::vector<PlacedDescription>& files : arrays) {
    for (std::size_t probe = 0; probe < probes_per_array; ++probe)
      probes.push_back(files.empty() ? Probe{}
                                     : probe_of(holder_of(files[spread(probe, files.size())]), probe));
  }
  const std::vector<std::uint64_t> found = digests_of(probes, poll);
  std::vector<std::uint64_t> digests(arrays.size());
  for (std::size_t at = 0; at < found.size(); ++at)
    digests[at / probes_per_array] = derive_key(digests[at / probes_per_array], found[at]);
  return digests;
}

}  // namespace fastshard
