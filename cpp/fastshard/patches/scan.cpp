#include "fastshard/patches/scan.hpp"

#include <bit>
#include <limits>

#include "fastshard/patches/band_scan.hpp"
#include "fastshard/pipeline/executor.hpp"
#include "fastshard/sampling/random.hpp"
#include "fastshard/storage/process.hpp"
#include "fastshard/storage/remote.hpp"

namespace fastshard {
namespace {

// These decide what is found, so a change needs a new place_index_version.
constexpr std::int64_t runs_in_all = std::int64_t{1} << 23;
constexpr std::int64_t positions_per_band = std::int64_t{1} << 22;
constexpr std::int64_t no_limit = std::numeric_limits<std::int64_t>::max();

std::int64_t area_of(const PerAxis& extent) { return extent[0] * extent[1] * extent[2] * extent[3]; }

double checked_share(double share, const char* argument) {
  if (!(share >= 0 && share <= 1)) refuse(argument, "'s share must be from 0 to 1, got ", share, '.');
  return share;
}

Search search_for(const Scenes& scenes, const Tiling& tiling, const std::vector<Avoid>& avoid,
                  const std::optional<Focus>& focus) {
  Search search{tiling, {}, {}};
  for (const Avoid& rule : avoid) {
    search.limits.push_back({ValueReader(scenes, rule.array, rule.values, rule.channel, "Avoid"),
                             checked_share(rule.share, "Avoid")});
  }
  if (focus) {
    checked_share(focus->share, "Focus");
    search.focus.emplace(scenes, focus->array, focus->values, focus->channel, "Focus");
  }
  return search;
}

// With every scene's size, which an array that lacks a cut axis does not tell.
std::uint64_t identity_of(const Tiling& tiling, const Scenes& scenes) {
  std::uint64_t digest = fingerprint_of(tiling, scenes);
  for (std::int64_t scene = 0; scene < scenes.count(); ++scene) {
    for (const std::int64_t extent : extent_of(scenes, scene)) digest = derive_key(digest, extent);
  }
  return digest;
}

// A file that is written twice within one tick of its file system's clock keeps its stamp. So a scan that
// will be cached starts only once that tick is over.
void outlast_tick(std::int64_t changed_ns) {
  using namespace std::chrono_literals;
  const std::chrono::nanoseconds tick = changed_ns % 1'000'000'000 == 0 ? 2000ms : 20ms;
  const auto age = std::chrono::system_clock::now().time_since_epoch() - std::chrono::nanoseconds(changed_ns);
  if (age > -tick && age < tick) std::this_thread::sleep_for(tick - age);
}

PlaceIndex cached(const Search& search, std::string question, const ScanOptions& options,
                  const std::function<PlaceIndex(const ScanProgress&)>& scan) {
  bool identified = !options.cache.folder.empty();
  std::int64_t changed_ns = 0;
  const auto ask = [&](const ValueReader& reader) {
    const std::optional<std::string> identity = identified ? reader.identity() : std::nullopt;
    identified = identity.has_value();
    question += " in " + identity.value_or("");
    changed_ns = std::max(changed_ns, reader.last_change_ns());
  };
  for (const Limit& limit : search.limits) {
    question += concat("; avoid ", std::bit_cast<std::uint64_t>(limit.share));
    ask(limit.reader);
  }
  if (search.focus) {
    question += "; focus";
    ask(*search.focus);
  }
  const ScanProgress progress = options.progress ? options.progress : [](double) {};
  if (!identified) return scan(progress);
  const auto settled_scan = [&](const ScanProgress& report) {
    outlast_tick(changed_ns);
    return scan(report);
  };
  return options.cache.get(question, settled_scan, progress);
}

// `positions` is about how many the tasks will read. The calling thread only reports, so that it can
// always be interrupted.
void run_tasks(std::int64_t count, double positions, int threads, const ScanProgress& progress,
               const std::function<void(std::int64_t, const ReadReport&)>& task) {
  struct Stopped : std::exception {};
  std::atomic<std::int64_t> read = 0;
  std::atomic<bool> stop = false;
  const ReadReport report = [&](std::int64_t more) {
    read += more;
    if (stop) throw Stopped();
  };
  std::mutex mutex;
  std::condition_variable ended;
  bool finished = false;
  std::exception_ptr error;
  progress(0);
  std::thread scanner = start_thread("fs-scan", [&] {
    try {
      Executor(threads).run(count, [&](std::int64_t number) {
        const StopWaiting stoppable(stop);
        task(number, report);
      });
    } catch (...) {
      error = std::current_exception();
    }
    const std::lock_guard lock(mutex);
    finished = true;
    ended.notify_one();
  });
  const auto has_ended = [&] {
    std::unique_lock lock(mutex);
    return ended.wait_for(lock, std::chrono::milliseconds(50), [&] { return finished; });
  };
  try {
    while (!has_ended()) progress(std::min(1.0, static_cast<double>(read) / std::max(positions, 1.0)));
  } catch (...) {
    stop = true;
    scanner.join();
    throw;
  }
  scanner.join();
  if (error) std::rethrow_exception(error);
  progress(1);
}

ScenePlaces join(std::span<ScenePlaces> parts, const Band& band) {
  ScenePlaces whole;
  const auto joined = [&](const auto& set_of) {
    if (parts.size() == 1) return std::move(set_of(parts[0]));
    PlaceSetBuilder builder(band.max_runs, derive_key(band.scene, 2));
    for (ScenePlaces& part : parts) builder.add(std::exchange(set_of(part), {}));
    return builder.finish();
  };
  whole.allowed = joined([](ScenePlaces& part) -> PlaceSet& { return part.allowed; });
  for (std::size_t value = 0; value < parts[0].focus.size(); ++value) {
    PlaceSet set = joined([&](ScenePlaces& part) -> PlaceSet& { return part.focus[value]; });
    if (set.size() > 0) whole.focus.push_back(std::move(set));
  }
  for (ScenePlaces& part : parts) part = {};
  return whole;
}

PlaceIndex scan_scenes(const Scenes& scenes, const Search& search, bool exact, int threads,
                       const ScanProgress& progress) {
  const Tiling& tiling = search.tiling;
  const std::int64_t sets =
      (search.limits.empty() ? 0 : 1) + (search.focus ? search.focus->value_count() : 0);
  const std::int64_t share = runs_in_all / scenes.count() / std::max<std::int64_t>(sets, 1);
  std::vector<Band> bands;
  std::vector<std::int64_t> first_band{0};
  double positions = 0;
  for (std::int64_t scene = 0; scene < scenes.count(); ++scene) {
    const PerAxis extent = extent_of(scenes, scene);
    const Grid grid = tiling.over(extent);
    if (grid.count() > 0) {
      const std::int64_t slab = area_of(extent) / extent[0];
      // Neighbouring bands both read a patch's height for Avoid, so they are several patches high.
      const std::int64_t height =
          std::max(positions_per_band / slab, search.limits.empty() ? 0 : 4 * tiling.size[0]);
      const std::int64_t step = height / tiling.stride[0] + 1;
      const std::int64_t runs =
          std::clamp<std::int64_t>(share, 16, std::clamp<std::int64_t>(area_of(extent) / 128, 4096, 65536));
      for (std::int64_t first = 0; first < grid.along[0].count; first += step) {
        const std::int64_t end = std::min(first + step, grid.along[0].count);
        bands.push_back({scene, extent, first, end, exact ? no_limit : runs});
        const std::int64_t span = std::min(extent[0], (end - first - 1) * tiling.stride[0] + tiling.size[0]);
        positions += static_cast<double>(span * slab * std::ssize(search.limits));
      }
      if (search.focus) positions += static_cast<double>(area_of(extent));
    }
    first_band.push_back(std::ssize(bands));
  }
  PlaceIndex index(scenes.count());
  std::vector<ScenePlaces> parts(bands.size());
  std::vector<std::atomic<std::int64_t>> done(scenes.count());
  run_tasks(std::ssize(bands), positions, threads, progress,
            [&](std::int64_t number, const ReadReport& report) {
              const Band& band = bands[number];
              parts[number] = scan_band(search, band, report);
              const std::int64_t first = first_band[band.scene];
              const std::int64_t count = first_band[band.scene + 1] - first;
              if (++done[band.scene] == count)
                index[band.scene] = join(std::span(parts).subspan(first, count), band);
            });
  return index;
}

}  // namespace

PerAxis extent_of(const Scenes& scenes, std::int64_t scene) {
  PerAxis extent{1, 1, 1, 1};
  for (int axis = 0; axis < scenes.axes(); ++axis) extent[axis] = scenes.extent(scene, axis);
  return extent;
}

PlaceIndex find_places(const Scenes& scenes, const Tiling& tiling, const std::vector<Avoid>& avoid,
                       const std::optional<Focus>& focus, bool exact, const ScanOptions& options) {
  const Search search = search_for(scenes, tiling, avoid, focus);
  const std::string question = concat(exact ? "tiles " : "patches ", identity_of(tiling, scenes));
  return cached(search, question, options, [&](const ScanProgress& progress) {
    return scan_scenes(scenes, search, exact, options.threads, progress);
  });
}

PlaceSet find_allowed_rows(const Scenes& scenes, const Tiling& tiling, const std::vector<Avoid>& avoid,
                           const std::vector<Patch>& table, const ScanOptions& options) {
  const Search search = search_for(scenes, tiling, avoid, {});
  const auto scan = [&](const ScanProgress& progress) {
    std::vector<char> allowed(table.size());
    const double positions =
        static_cast<double>(table.size() * avoid.size()) * static_cast<double>(area_of(tiling.size));
    run_tasks(std::ssize(table), positions, options.threads, progress,
              [&](std::int64_t row, const ReadReport& report) {
                allowed[row] =
                    is_allowed(search, table[row], extent_of(scenes, table[row].scene), report) ? 1 : 0;
              });
    PlaceSetBuilder rows(no_limit, 0);
    for (std::int64_t row = 0; row < std::ssize(table); ++row) {
      if (allowed[row] != 0) rows.add(row, 1);
    }
    return PlaceIndex{{rows.finish(), {}}};
  };
  const std::string question = concat("table ", fingerprint_of(table), ' ', identity_of(tiling, scenes));
  return cached(search, question, options, scan).at(0).allowed;
}

std::uint64_t fingerprint_of(const Tiling& tiling, const Scenes& scenes) {
  std::uint64_t digest = derive_key(scenes.count(), static_cast<std::uint64_t>(tiling.edge));
  for (int axis = 0; axis < tiling.axes; ++axis)
    digest = derive_key(derive_key(derive_key(digest, scenes.letter(axis)), tiling.size[axis]),
                        tiling.stride[axis]);
  return digest;
}

std::uint64_t fingerprint_of(const std::vector<Patch>& table) {
  std::uint64_t digest = 0;
  for (const Patch& patch : table) {
    digest = derive_key(digest, patch.scene);
    for (const std::int64_t origin : patch.origin) digest = derive_key(digest, origin);
  }
  return digest;
}

}  // namespace fastshard
