#include "fastshard/patches/scan.hpp"

#include <bit>
#include <limits>
#include <numeric>

#include "fastshard/base/executor.hpp"
#include "fastshard/base/process.hpp"
#include "fastshard/files/remote.hpp"
#include "fastshard/patches/band_joiner.hpp"
#include "fastshard/patches/cell_scan.hpp"
#include "fastshard/patches/question.hpp"
#include "fastshard/patches/scan_cache.hpp"
#include "fastshard/sampling/random.hpp"

namespace fastshard {
namespace {

// These decide what is found, so a change needs a new place_index_version.
constexpr std::int64_t runs_in_all = std::int64_t{1} << 23;
constexpr std::int64_t positions_per_band = std::int64_t{1} << 22;
constexpr std::int64_t cell_runs_in_all = std::int64_t{1} << 22;

constexpr std::int64_t working_bytes_in_all = 192 << 20;
constexpr std::int64_t no_limit = std::numeric_limits<std::int64_t>::max();

double checked_share(double share, const char* argument) {
  if (!(share >= 0 && share <= 1)) refuse(argument, "'s share must be from 0 to 1, got ", share, '.');
  return share;
}

Search search_for(const Scenes& scenes, const Tiling& tiling, const std::vector<Avoid>& avoid,
                  const std::optional<Focus>& focus, Pooling strictest = Pooling::weighed) {
  Search search{tiling, {}, {}};
  for (const Avoid& rule : avoid) {
    search.limits.push_back({ValueReader(scenes, rule.array, rule.values, rule.channel, "Avoid",
                                         rule.share == 0 ? strictest : Pooling::shown),
                             checked_share(rule.share, "Avoid")});
  }
  if (focus) {
    checked_share(focus->share, "Focus");
    search.focus.emplace(scenes, focus->array, focus->values, focus->channel, "Focus", Pooling::reachable);
  }
  return search;
}

// With every scene's size, which an array that lacks a cut axis does not tell.
std::uint64_t identity_of(const Tiling& tiling, const Scenes& scenes) {
  std::uint64_t digest = fingerprint_of(tiling, scenes);
  if (const SceneGrid* grid = scenes.grid()) digest = derive_key(digest, grid->fingerprint());
  for (std::int64_t scene = 0; scene < scenes.count(); ++scene) {
    for (const std::int64_t extent : extent_of(scenes, scene)) digest = derive_key(digest, extent);
  }
  return digest;
}

PlaceIndex cached(const Search& search, std::string text, const ScanOptions& options,
                  const std::function<PlaceIndex(const ScanProgress&)>& scan) {
  Question question{std::move(text), !options.cache.folder.empty()};
  const auto ask = [&](const ValueReader& reader) {
    question.add(reader.shards(), reader.array(), [&] { return reader.identity(); });
  };
  for (const Limit& limit : search.limits) {
    question.text += concat("; avoid ", std::bit_cast<std::uint64_t>(limit.share));
    ask(limit.reader);
  }
  if (search.focus) {
    question.text += "; focus";
    ask(*search.focus);
  }
  const ScanProgress progress = options.progress ? options.progress : [](double) {};
  const auto settled_scan = [&](const ScanProgress& report) {
    question.settle();
    return scan(report);
  };
  return question.may_be_kept ? options.cache.get(question.text, settled_scan, progress)
                              : settled_scan(progress);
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
      Executor::run(threads, count, [&](std::int64_t number) {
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

std::vector<const Array*> arrays_of(const Scenes& scenes, const std::vector<Avoid>& avoid,
                                    const std::optional<Focus>& focus) {
  std::vector<const Array*> arrays;
  arrays.reserve(avoid.size() + 1);
  for (const Avoid& rule : avoid) arrays.push_back(&scenes.arrays().find(rule.array, "Avoid"));
  if (focus) arrays.push_back(&scenes.arrays().find(focus->array, "Focus"));
  return arrays;
}

// No more than the memory serves. Each holds `bytes`, and reads that many slabs in a row.
int threads_for(const Scenes& scenes, std::span<const Array* const> arrays, std::int64_t bytes,
                std::int64_t slabs, int threads) {
  std::int64_t most = working_bytes_in_all / std::max<std::int64_t>(bytes, 1);
  for (const Array* array : arrays) most = std::min(most, ScanCache(scenes, *array).threads(slabs));
  return static_cast<int>(std::clamp<std::int64_t>(most, 1, std::max(threads, 1)));
}

PlaceIndex scan_scenes(const Scenes& scenes, const Search& search, std::span<const Array* const> arrays,
                       bool exact, int threads, const ScanProgress& progress) {
  const Tiling& tiling = search.tiling;
  const std::int64_t sets =
      (search.limits.empty() ? 0 : 1) + (search.focus ? search.focus->value_count() : 0);
  const std::int64_t share = runs_in_all / scenes.count() / std::max<std::int64_t>(sets, 1);
  std::vector<Band> bands;
  std::int64_t bytes = 0;
  std::int64_t slabs = 1;
  double positions = 0;
  for (std::int64_t scene = 0; scene < scenes.count(); ++scene) {
    const PerCut extent = extent_of(scenes, scene);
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
        bytes = std::max(bytes, working_bytes(search, bands.back()));
        slabs = std::max(slabs, std::min((end - first) * tiling.stride[0], extent[0]));
        const std::int64_t span = std::min(extent[0], (end - first - 1) * tiling.stride[0] + tiling.size[0]);
        positions += static_cast<double>(span * slab * std::ssize(search.limits));
      }
      if (search.focus) positions += static_cast<double>(area_of(extent));
    }
  }
  PlaceIndex index(scenes.count());
  BandJoiner joiner(index);
  run_tasks(std::ssize(bands), positions, threads_for(scenes, arrays, bytes, slabs, threads), progress,
            [&](std::int64_t number, const ReadReport& report) {
              const Band& band = bands[number];
              joiner.add(band, tiling.over(band.extent).along[0].count, scan_band(search, band, report));
            });
  return index;
}

PlaceIndex scan_all_cells(const Scenes& scenes, const Search& search, const Array* array, std::int64_t runs,
                          int threads, const ScanProgress& progress) {
  double positions = 0;
  for (std::int64_t scene = 0; scene < scenes.count(); ++scene)
    positions += static_cast<double>(area_of(extent_of(scenes, scene)));
  const std::int64_t bytes =
      24 * elements_per_read + 4 * runs * static_cast<std::int64_t>(sizeof(Avoided::Run));
  PlaceIndex index(scenes.count());
  run_tasks(scenes.count(), positions, threads_for(scenes, {&array, 1}, bytes, no_limit, threads), progress,
            [&](std::int64_t scene, const ReadReport& report) {
              const Band whole{.scene = scene, .extent = extent_of(scenes, scene), .max_runs = runs};
              index[scene] = scan_cells(search.limits[0], scenes.axes(), whole, report);
            });
  return index;
}

}  // namespace

PerCut extent_of(const Scenes& scenes, std::int64_t scene) {
  PerCut extent{1, 1, 1, 1};
  for (int axis = 0; axis < scenes.axes(); ++axis) extent[axis] = scenes.extent(scene, axis);
  return extent;
}

PlaceIndex find_places(const Scenes& scenes, const Tiling& tiling, const std::vector<Avoid>& avoid,
                       const std::optional<Focus>& focus, bool exact, const ScanOptions& options) {
  const Search search = search_for(scenes, tiling, avoid, focus);
  const std::string question = concat(exact ? "tiles " : "patches ", identity_of(tiling, scenes));
  return cached(search, question, options, [&](const ScanProgress& progress) {
    return scan_scenes(scenes, search, arrays_of(scenes, avoid, focus), exact, options.threads, progress);
  });
}

PlaceSet find_allowed_rows(const Scenes& scenes, const Tiling& tiling, const std::vector<Avoid>& avoid,
                           const std::vector<Patch>& table, const ScanOptions& options) {
  const Search search = search_for(scenes, tiling, avoid, {});
  const auto scan = [&](const ScanProgress& progress) {
    std::vector<char> allowed(table.size());
    Shape order(table.size());  // As they are stored, so that each chunk is decoded once.
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {},
                      [&](std::int64_t row) { return std::tie(table[row].scene, table[row].origin); });
    const double positions =
        static_cast<double>(table.size() * avoid.size()) * static_cast<double>(area_of(tiling.size));
    const int threads =
        threads_for(scenes, arrays_of(scenes, avoid, {}), 16 * elements_per_read, 1, options.threads);
    run_tasks(
        std::ssize(table), positions, threads, progress, [&](std::int64_t number, const ReadReport& report) {
          const std::int64_t row = order[number];
          allowed[row] = is_allowed(search, table[row], extent_of(scenes, table[row].scene), report) ? 1 : 0;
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

std::vector<Avoided> find_avoided(const Scenes& scenes, const std::vector<Avoid>& avoid,
                                  const ScanOptions& options) {
  const Tiling tiling{scenes.axes()};
  std::vector<Avoided> found;
  for (const Avoid& rule : avoid) {
    const Search search = search_for(scenes, tiling, {rule}, {}, Pooling::weighed_near);
    const Array* const array = arrays_of(scenes, {rule}, {})[0];
    const std::int64_t runs = std::clamp<std::int64_t>(cell_runs_in_all / scenes.count() / std::ssize(avoid),
                                                       16, cell_runs_in_all / 8);
    const std::string question = concat("cells ", runs, ' ', identity_of(tiling, scenes));
    PlaceIndex index = cached(search, question, options, [&](const ScanProgress& progress) {
      return scan_all_cells(scenes, search, array, runs, options.threads, progress);
    });
    Avoided& own = found.emplace_back(Avoided{array, rule.share, search.limits[0].reader.depth()});
    own.scenes.reserve(index.size());
    for (ScenePlaces& scene : index) own.scenes.push_back(cells_in(std::exchange(scene, {})));
  }
  return found;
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
