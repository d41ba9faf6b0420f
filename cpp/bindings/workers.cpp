// What the workers that run the user's code need: seeds, and memory that two processes share.
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common.hpp"
#include "fastshard/pipeline/loader.hpp"

namespace fastshard::bindings {
namespace {

using py::literals::operator""_a;

std::atomic<std::int64_t> forks = 0;

// The first byte of a block is 0 while its owner may fill it again, and 2 while it is held. The third counts
// the holds, since a block that is given back gets a new one.
struct BlockHold {
  explicit BlockHold(py::array memory) : block(std::move(memory)) { std::atomic_ref(*held).store(2); }
  BlockHold(const BlockHold&) = delete;
  BlockHold& operator=(const BlockHold&) = delete;
  ~BlockHold() {
    // After a fork two processes have the view, and neither knows when the other is done.
    if (forks == forks_then && std::atomic_ref(held[2]) == number) std::atomic_ref(*held).store(0);
  }

  py::array block;
  std::uint8_t* held = static_cast<std::uint8_t*>(block.mutable_data());
  std::uint8_t number = ++std::atomic_ref(held[2]);
  std::int64_t forks_then = forks;
};

py::array hold_block(const py::array& block, std::int64_t offset) {
  auto* const hold = new BlockHold(block);
  const py::capsule owner(hold, [](void* own) { delete static_cast<BlockHold*>(own); });
  return py::array_t<std::uint8_t>(block.size() - offset, hold->held + offset, owner);
}

// Or -1 if another process could not open it by way of /proc. Not every build of Python has memfd_create.
std::int64_t memory_file() {
  constexpr unsigned close_on_exec = 1;
  return prctl(PR_GET_DUMPABLE) == 1 ? syscall(SYS_memfd_create, "fastshard", close_on_exec) : -1;
}

// A `position` makes each sample a visit of its own, as under a given sampler.
std::vector<std::uint64_t> map_seeds(const std::vector<std::int64_t>& indices, std::uint64_t seed,
                                     std::int64_t epoch, std::optional<std::int64_t> position,
                                     const Loader* loader) {
  const Collection* const collection =
      loader != nullptr ? &loader->pipeline().assembler.collection() : nullptr;
  const bool picks = collection != nullptr && collection->rows().length == 0;
  const std::uint64_t key = epoch_key(seed, epoch, Purpose::augmentation);
  std::vector<std::uint64_t> seeds;
  seeds.reserve(indices.size());
  for (const std::int64_t index : indices) {
    Pick pick = picks ? collection->pick(index, epoch) : Pick{0, 0, index < 0 ? ~index : index};
    if (position) pick.visit = *position + std::ssize(seeds);
    seeds.push_back(Draw{.key = Draw::key_of(pick, key)}.key_for(Choice::map));
  }
  return seeds;
}

py::str describe_sample(const Loader& loader, std::int64_t index, std::int64_t epoch,
                        std::optional<std::int64_t> visit) {
  const Collection& collection = loader.pipeline().assembler.collection();
  Pick pick = collection.pick(index, epoch);
  if (visit) pick.visit = visit;
  const Dataset& dataset = *collection.datasets()[pick.dataset];
  const auto stored =
      std::ranges::find_if(dataset.outputs(), [](const Output& each) { return each.layout.has_value(); });
  std::string text =
      concat(collection.rows().length > 0 ? "the row that begins with " : "", "sample ", pick.sample);
  if (stored == dataset.outputs().end()) return decode(text);
  const Regions regions(dataset, {}, true);
  const std::int64_t scene =
      regions.draw(pick, epoch_key(loader.pipeline().options.seed, epoch, Purpose::augmentation)).patch.scene;
  return decode(
      concat(text, " (", dataset.shapes()[stored - dataset.outputs().begin()].describe(scene), ')'));
}

}  // namespace

void bind_workers(py::module_& module) {
  pthread_atfork([] { ++forks; }, nullptr, nullptr);
  module.def("memory_file", memory_file);
  module.def("hold_block", hold_block, "block"_a, "offset"_a);
  module.def("map_seeds", map_seeds, "indices"_a, "seed"_a, "epoch"_a, "position"_a, "loader"_a = py::none());
  module.def("describe_sample", describe_sample, "loader"_a, "index"_a, "epoch"_a, "visit"_a);
}

}  // namespace fastshard::bindings
