#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "shards.hpp"

namespace fastshard::testing {
namespace {

std::vector<std::int64_t> document_lengths() {
  std::vector<std::int64_t> lengths = counting(300);
  for (std::int64_t& length : lengths) length = length * 37 % 61;
  return lengths;
}

// Tokens that count up, in documents that cross the ends of files.
struct Corpus {
  explicit Corpus(Io io, std::int64_t window = 0, std::int64_t overhang = 0)
      : boundaries(Boundaries::from_lengths(document_lengths())),
        shards({1000, 3, boundaries->total() - 1003}, Shape{}, "<i4"),
        documents(std::make_shared<Dataset>(
            std::make_shared<ShardSet>(Source{{{"", shards.paths}}}),
            DatasetOptions{.fields = {{.pad = {Padding::Mode::edge}, .dtype = DType::int64, .blank = -1},
                                      {.info = Info::offsets},
                                      {.info = Info::valid}},
                           .window = window,
                           .sequences = Sequences{{{"", boundaries}}, overhang, overhang},
                           .read = {.io = io}})) {}

  std::shared_ptr<const Boundaries> boundaries;
  NumberedShards shards;
  Collection documents;
};

std::vector<std::int64_t> valid_tokens(const Loader& loader) {
  std::vector<std::int64_t> found;
  for (auto stream = loader.read_epoch(1); auto batch = stream->next();) {
    const auto* tokens = reinterpret_cast<const std::int64_t*>(batch->buffers[0].get());
    const auto* valid = reinterpret_cast<const bool*>(batch->buffers[2].get());
    for (std::int64_t i = 0; i < element_count(batch->shape(loader.types()[0], 0)); ++i) {
      if (valid[i]) found.push_back(tokens[i]);
    }
  }
  return found;
}

TEST_CASE("Padded, joined and packed batches hold each token once") {
  const Corpus corpus(GENERATE(Io::mmap, Io::pread));
  const std::vector<std::pair<Collection, Collation>> cases = {
      {corpus.documents, {.kind = Collation::Kind::padded, .multiple = 8, .left = true}},
      {corpus.documents, {.kind = Collation::Kind::padded, .budget = 300}},
      {corpus.documents, {.kind = Collation::Kind::joined, .budget = 300}},
      {corpus.documents.packed(64), {}},
      {corpus.documents.packed(25, true), {}},
  };
  const auto& [collection, collation] = cases.at(GENERATE(0, 1, 2, 3, 4));
  std::vector<std::int64_t> found;
  for (int rank = 0; rank < 3; ++rank) {
    const Loader loader(collection, {.batch_size = collation.budget > 0 ? 1 : 5,
                                     .shuffle = true,
                                     .rank = rank,
                                     .world_size = 3,
                                     .threads = rank + 1,
                                     .collation = collation});
    std::ranges::copy(valid_tokens(loader), std::back_inserter(found));
  }
  std::ranges::sort(found);
  REQUIRE(found == counting(corpus.boundaries->total()));
}

TEST_CASE("Windows that stick out fully show each token as often as they are long") {
  const Corpus corpus(GENERATE(Io::mmap, Io::pread), 5, 4);
  std::vector<int> counts(corpus.boundaries->total());
  for (const std::int64_t token :
       valid_tokens(Loader(corpus.documents, {.batch_size = 64, .shuffle = true, .threads = 2})))
    ++counts.at(token);
  REQUIRE(std::ranges::count(counts, 5) == std::ssize(counts));
}

}  // namespace
}  // namespace fastshard::testing
