#include "fastshard/assembly/collation.hpp"

#include <list>

#include "fastshard/recipe/regions.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t least_batches_per_block = 32;

// Extents within an eighth of each other count as equal, so that a later axis can decide.
Shape rough(Shape extents) {
  const Shape exact = extents;
  for (std::int64_t& extent : extents) {
    const int shift = std::max<int>(std::bit_width(static_cast<std::uint64_t>(extent)), 4) - 4;
    extent = extent >> shift << shift;
  }
  extents.insert(extents.end(), exact.begin(), exact.end());
  return extents;
}

// A batch is as large as its largest sample along each axis, so a size alone does not do.
void rank_by_extents(const SampleLengths& lengths, Grouping::Sizes& sizes) {
  auto ranks = std::make_shared<std::map<Shape, std::int64_t>>();
  for (std::int64_t index = 0, checked = 0; index < sizes.count; ++index) {
    sizes.fill(index, {&checked, 1});
    ranks->try_emplace(rough(lengths.extents(index)));
  }
  for (auto& [key, rank] : *ranks) {
    rank = std::ssize(sizes.extents);
    sizes.extents.emplace_back(key.begin() + std::ssize(key) / 2, key.end());
  }
  sizes.highest_key = std::ssize(*ranks);
  sizes.size_of = [&lengths](const Shape& extents) { return lengths.of(extents); };
  sizes.fill = [&lengths, ranks](std::int64_t first, std::span<std::int64_t> keys) {
    for (std::int64_t& key : keys) key = ranks->at(rough(lengths.extents(first++)));
  };
}

}  // namespace

std::shared_ptr<const Grouping> plan_budget(const Collection& collection, const Augment& augment,
                                            const Collation& collation, std::int64_t block_size) {
  if (collection.rows().length > 0)
    refuse("Packed rows have one length, and need no batching. Give batch_size.");
  if (collection.changes_with_epoch()) {
    refuse(
        "A Mix or Weighted draws other lengths in each epoch, so the steps under a budget could not be "
        "counted. ",
        "Give batch_size, or mix Packed datasets, whose weights count packs.");
  }
  if (collation.kind == Collation::Kind::stacked || collation.budget < 1 || collation.multiple < 1)
    refuse("A budget needs padded or joined batches, and it and the multiple must be positive.");
  if (!collation.to.empty())
    refuse("Samples that are padded to one size need no budget. Give batch_size, or leave to out.");
  std::list<Regions> regions;
  std::vector<const std::vector<OutputShape>*> shapes;
  for (const auto& dataset : collection.datasets())
    shapes.push_back(&regions.emplace_back(*dataset, augment).shapes());
  // Block shuffle walks a subset in stored order.
  const std::vector<std::int64_t> order =
      block_size > 0 ? collection.stored_order() : std::vector<std::int64_t>{};
  const Collection walked = order.empty() ? collection : collection.subset(order);
  const SampleLengths lengths(walked, shapes, collation.multiple);
  if (lengths.most() == 0)
    refuse(
        "A budget counts positions along the axes that vary, and none does. Give batch_size, or call an axis "
        "L in layout.");
  Grouping::Sizes sizes = lengths.sizes(collation.budget, "the budget of ", "Raise the budget");
  const bool pads = collation.kind == Collation::Kind::padded;
  if (pads && lengths.has_several_axes()) rank_by_extents(lengths, sizes);
  const std::int64_t section =
      block_size == 0
          ? Grouping::max_samples
          : std::max(block_size, least_batches_per_block * std::min(collation.budget / lengths.typical() + 1,
                                                                    Grouping::max_samples));
  return std::make_shared<const Grouping>(sizes, pads ? Grouping::Kind::padded : Grouping::Kind::joined,
                                          collation.budget, section);
}

}  // namespace fastshard
