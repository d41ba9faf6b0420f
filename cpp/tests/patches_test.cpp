#include "fastshard/patches/patches.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "fastshard/prepare/statistics.hpp"
#include "shards.hpp"

namespace fastshard::testing {
namespace {

// Two scenes, of 300 and 40 rows, in which each element is its row's number in the whole.
Collection open_scenes(const NumberedShards& files, Cutting cutting) {
  const auto shards = std::make_shared<ShardSet>(Source{{{"", files.paths}}, std::nullopt});
  return {std::make_shared<Dataset>(shards, DatasetOptions{.patches = std::move(cutting)})};
}

// The first element of each 4x6 patch.
std::vector<std::int32_t> top_rows(const Collection& collection, std::int64_t epoch = 0) {
  const Loader loader(collection, {.batch_size = 16, .threads = 2});
  std::vector<std::int32_t> rows;
  for (auto stream = loader.read_epoch(epoch); auto batch = stream->next();) {
    const auto* patch = reinterpret_cast<const std::int32_t*>(batch->buffers[0].get());
    for (std::int64_t i = 0; i < batch->size; ++i, patch += 24) {
      REQUIRE(patch[23] == patch[0] + 3);
      rows.push_back(patch[0]);
    }
  }
  return rows;
}

std::string folder_beside(const NumberedShards& files) { return files.paths[0] + ".cache"; }

std::int64_t entries_in(const std::string& folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

const PlaceIndex& small_index() {
  static const PlaceIndex index{
      {PlaceSet({{5, 3, 3}, {300, 2, 1000}}), {PlaceSet({{70000, 1, 1}, {9, 2, 3}})}}, {}};
  return index;
}

TEST_CASE("Tiles cover scenes of unequal size") {
  const NumberedShards files({10, 5}, 6);
  REQUIRE(top_rows(open_scenes(files, cut(Tiles{.size = {{4, 6}}}))) == std::vector{0, 4, 6, 10, 11});
  REQUIRE(top_rows(open_scenes(files, cut(Tiles{.size = {{4, 6}}, .edge = Edge::drop}))) ==
          std::vector{0, 4, 10});
}

TEST_CASE("Patches focus and avoid, whatever the threads and the cache") {
  const NumberedShards files({300, 40}, 50);
  const Patches patches{.size = {{4, 6}},
                        .count = 200,
                        .focus = Focus{.values = {100}, .share = 0.5},
                        .avoid = {{.values = {7, 8, 9, 320}}}};
  const std::vector<std::int32_t> rows = top_rows(open_scenes(files, cut(patches)));
  REQUIRE(std::ranges::count_if(rows, [](int row) { return row >= 300; }) == 100);
  REQUIRE(std::ranges::count(rows, 98) >= 50);
  REQUIRE(
      std::ranges::none_of(rows, [](int row) { return (row > 3 && row < 10) || (row > 316 && row < 321); }));
  for (int opening = 0; opening < 2; ++opening) {
    const Collection collection =
        open_scenes(files, cut(patches, {.threads = 3, .cache = {folder_beside(files)}}));
    REQUIRE(top_rows(collection) == rows);
    REQUIRE(top_rows(collection, 1) != rows);
  }
}

TEST_CASE("Focus and Avoid bind warped patches") {
  const NumberedShards files({60}, 50);
  const Patches patches{.size = {{4, 6}},
                        .count = 200,
                        .focus = Focus{.values = {10}, .share = 1},
                        .avoid = {{.values = {13}}}};
  const Augment augment{.rotate = {{-180, 180}}, .scale = Range{0.5, 3}};
  const Loader loader(open_scenes(files, cut(patches)),
                      {.batch_size = 200, .augment = augment, .threads = 2});
  const Batch batch = loader.read_epoch(0)->next().value_or(Batch{});
  REQUIRE(batch.size == 200);
  const std::span values(reinterpret_cast<const std::int32_t*>(batch.buffers[0].get()), 200 * 24);
  REQUIRE(std::ranges::count(values, 13) == 0);
  REQUIRE(std::ranges::count(values, 7) > 0);  // Outside the patch that was drawn.
  for (std::size_t first = 0; first < values.size(); first += 24)
    REQUIRE(std::ranges::count(values.subspan(first, 24), 10) > 0);
}

TEST_CASE("Statistics count overlapping tiles once, and random patches as they come") {
  const NumberedShards files({10, 5}, 9);
  const auto moments = [&](Cutting cutting) {
    const Collection collection = open_scenes(files, std::move(cutting));
    return merge_sections(summarise(collection, {.fields = {{}}, .threads = 2, .joint = true}).moments, 1)[0];
  };
  const Moments tiled = moments(cut(Tiles{.size = {{4, 6}}, .stride = PatchSize{{2}}, .edge = Edge::pad}));
  REQUIRE(tiled.count == 15 * 9);
  REQUIRE(std::abs(tiled.mean - 7) < 1e-9);
  REQUIRE(moments(cut(Patches{.size = {{4, 6}}, .count = 50})).count == 50 * 24);
}

TEST_CASE("An interrupted scan leaves nothing in the cache") {
  const NumberedShards files({300, 40}, 50);
  int calls = 0;
  const ScanOptions options{.threads = 2, .cache = {folder_beside(files)}, .progress = [&](double) {
                              if (++calls == 2) throw std::domain_error("Interrupted.");
                            }};
  REQUIRE_THROWS_AS(open_scenes(files, cut(Tiles{.size = {{4, 6}}, .avoid = {{.values = {7}}}}, options)),
                    std::domain_error);
  REQUIRE(entries_in(folder_beside(files)) == 0);
}

TEST_CASE("An index of version 1 opens, unless any byte of it is damaged") {
  using namespace std::string_literals;
  const std::string stored =
      "fastshard places 1\nwhy\n"
      "\x02\x02\x02\x0a\x03\x00\xce\x04\x02\xe3\x07\x02\xe0\xc5\x08\x01\x00\xcd"
      "\xc5\x08\x02\x00\x01\x00\x10\xb4\xcf\xfb\x77\x88\x13\x5b"s;
  REQUIRE(encode_index(small_index(), "why") == stored);
  const PlaceIndex index = decode_index(stored, "why").value_or(PlaceIndex{});
  REQUIRE(fingerprint_of(index) == fingerprint_of(small_index()));
  REQUIRE(index.at(0).allowed.at(999) == 301);
  REQUIRE(!decode_index(stored, "how"));
  for (std::size_t at = 0; at < stored.size(); ++at) {
    std::string damaged = stored;
    damaged[at] ^= 4;
    REQUIRE(!decode_index(damaged, "why"));
    REQUIRE(!decode_index(stored.substr(0, at), "why"));
  }
}

TEST_CASE("The cache drops what was used longest ago") {
  const NumberedShards files({1}, 1);
  const IndexCache cache{folder_beside(files), 2 * std::ssize(encode_index(small_index(), "a"))};
  std::string scanned;
  for (const char* question : {"a", "b", "a", "c", "a", "b"}) {
    const auto scan = [&](const ScanProgress&) {
      scanned += question;
      return small_index();
    };
    cache.get(question, scan, [](double) {});
    std::this_thread::sleep_for(std::chrono::milliseconds(15));  // A tick of the file system's clock.
  }
  REQUIRE(scanned == "abcb");
  REQUIRE(entries_in(cache.folder) == 2);
}

TEST_CASE("A second asker waits for a scan, unless that stands still") {
  const NumberedShards files({1}, 1);
  const bool patient = GENERATE(true, false);
  const IndexCache cache{.folder = folder_beside(files), .patience = patient ? 1000 : 0.05};
  std::atomic<bool> released = false;
  std::atomic<int> scans = 0;
  std::thread second;
  const auto follow = [&](double done) { released = released || (patient && done == 0.25); };
  const auto scan_too = [&](const ScanProgress&) {
    ++scans;
    released = true;
    return small_index();
  };
  const auto scan = [&](const ScanProgress& progress) {
    progress(0.25);
    second = std::thread([&] { cache.get("a", scan_too, follow); });
    while (!released) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return small_index();
  };
  cache.get("a", scan, [](double) {});
  second.join();
  REQUIRE(scans == (patient ? 0 : 1));
}

}  // namespace
}  // namespace fastshard::testing
