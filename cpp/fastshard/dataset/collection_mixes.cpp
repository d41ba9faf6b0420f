// The collections whose samples change with the epoch: mixes, and weighted and packed ones.
#include "fastshard/dataset/packed_rows.hpp"
#include "fastshard/sampling/epoch_plan.hpp"
#include "fastshard/sampling/mixture.hpp"
#include "fastshard/sampling/weighting.hpp"

namespace fastshard {

// A mix of several collections, one collection with a weight for each sample, or packed rows.
struct Collection::Blend {
  // Apart from the collections, so that a place among many plain datasets touches little memory.
  struct Entry {
    std::int64_t first_dataset;
    bool plain;  // It is one whole dataset.
  };

  Blend(std::vector<Collection> given, std::shared_ptr<const Shares> given_shares, std::int64_t given_length,
        bool by_sample, const Drawing& drawing)
      : collections(std::move(given)), shares(std::move(given_shares)), length(given_length) {
    std::vector<Mixture::Source> sources;
    std::int64_t datasets = 0;
    for (const Collection& collection : collections) {
      const bool plain = collection.runs_.size() == 1 && !collection.runs_[0].chosen &&
                         collection.datasets_.size() == 1 && !collection.changes_with_epoch();
      entries.push_back({datasets, plain});
      datasets += std::ssize(collection.datasets_);
      sources.push_back({collection.size(), collection.is_mix()});
    }
    if (by_sample) {
      weighting.emplace(shares, length, drawing);
    } else {
      mixture.emplace(*shares, sources, length, drawing);
    }
  }

  Blend(std::shared_ptr<const PackedRows> rows, const Drawing& drawing)
      : length(rows->rows()), packed_rows(std::move(rows)), packs_drawing(drawing) {}

  std::shared_ptr<const Blend> drawn(const Drawing& drawing) const {
    if (packed_rows) return std::make_shared<const Blend>(packed_rows, drawing);
    std::vector<Collection> others = collections;
    std::shared_ptr<const Shares> their_shares = shares;
    for (std::int64_t source = 0; source < std::ssize(others); ++source) {
      Collection& collection = others[source];
      // Block shuffle walks a subset in stored order, so that its reads stay close together.
      const std::vector<std::int64_t> order =
          drawing.run_length > 0 ? collection.stored_order() : std::vector<std::int64_t>{};
      if (!order.empty()) collection = collection.subset(order);
      if (!order.empty() && weighting) {
        their_shares = std::make_shared<const Shares>(
            shares->size(), [&](std::int64_t at) { return shares->weight(order[at]); }, "sample");
      }
      if (collection.changes_with_epoch())
        collection = collection.drawn(Mixture::drawing_within(drawing, source));
    }
    return std::make_shared<const Blend>(std::move(others), their_shares, length, weighting.has_value(),
                                         drawing);
  }

  // With `dataset` counted from this blend's first, and no `number`.
  void locate(std::span<const std::int64_t> places, std::int64_t epoch, std::span<Pick> picks) const {
    for (std::size_t i = 0; packed_rows && i < places.size(); ++i) {
      std::vector<Pick> all;
      std::vector<Interval> pieces;
      unpack(places[i], epoch, all, pieces);
      picks[i] = all[0];
    }
    constexpr std::size_t run = 64;
    std::array<Drawn, run> found;
    for (std::size_t start = 0; !packed_rows && start < places.size(); start += run) {
      const std::size_t count = std::min(run, places.size() - start);
      if (mixture) mixture->locate(places.subspan(start, count), epoch, std::span(found).first(count));
      for (std::size_t i = 0; weighting && i < count; ++i)
        found[i] = {0, weighting->sample_at(places[start + i], epoch), epoch};
      for (std::size_t i = 0; i < count; ++i) {
        const auto [source, index, lap] = found[i];
        Pick& pick = picks[start + i];
        pick = entries[source].plain ? Pick{0, index, 0} : collections[source].pick(index, lap);
        pick.dataset += entries[source].first_dataset;
        pick.visit = places[start + i];
      }
    }
  }

  // Likewise.
  void unpack(std::int64_t place, std::int64_t epoch, std::vector<Pick>& picks,
              std::vector<Interval>& pieces) const {
    if (packed_rows) {
      thread_local std::vector<std::int64_t> indices;
      indices.clear();
      packed_rows->fill(place, packs_drawing, epoch, indices, pieces);
      for (const std::int64_t index : indices) picks.push_back(packed_rows->samples().pick(index));
      return;
    }
    Drawn found{0, weighting ? weighting->sample_at(place, epoch) : 0, epoch};
    if (mixture) mixture->locate({&place, 1}, epoch, {&found, 1});
    const std::size_t first = picks.size();
    collections[found.source].unpack(found.index, found.lap, picks, pieces);
    for (Pick& pick : std::span(picks).subspan(first)) {
      pick.dataset += entries[found.source].first_dataset;
      pick.visit = place;
    }
  }

  std::vector<Collection> collections;  // Empty ones for the sources that have no weight.
  std::vector<Entry> entries;
  std::shared_ptr<const Shares> shares;
  std::int64_t length;
  std::optional<Mixture> mixture;
  std::optional<Weighting> weighting;
  std::shared_ptr<const PackedRows> packed_rows;
  Drawing packs_drawing;
};

Collection Collection::mix(const std::vector<Collection>& collections, const std::vector<double>& weights,
                           std::optional<std::int64_t> length) {
  if (collections.empty()) refuse("There are no datasets to mix.");
  const auto weight = [&](std::int64_t source) { return weights.empty() ? 1 : weights[source]; };
  return mix(
      collections,
      std::make_shared<const Shares>(weights.empty() ? collections.size() : weights.size(), weight, "source"),
      length);
}

Collection Collection::mix(std::vector<Collection> collections, std::shared_ptr<const Shares> shares,
                           std::optional<std::int64_t> length) {
  if (shares->size() != std::ssize(collections))
    refuse("A mix of ", collections.size(), " sources needs as many weights, got ", shares->size(), '.');
  std::int64_t held = 0;
  std::optional<std::int64_t> first;
  for (std::int64_t source = 0; source < shares->size(); ++source) {
    held += collections[source].size();
    if (shares->length(source) == 0) collections[source] = Collection();
    for (const auto& dataset : collections[source].datasets_) {
      first = first.value_or(source);
      if (const Dataset& model = *collections[*first].datasets_[0];
          !go_together(dataset->types(), model.types())) {
        refuse("Mixed datasets must give the same samples, but source ", *first, " gives ",
               text_of(model.types()), " and source ", source, ' ', text_of(dataset->types()),
               ". Make them agree with fields.");
      }
    }
  }
  const Collection joined = join(collections);
  Collection mixed = joined.blended(
      std::make_shared<const Blend>(std::move(collections), std::move(shares),
                                    length.value_or(std::max<std::int64_t>(held, 1)), false, Drawing{}));
  mixed.is_mix_ = true;
  return mixed;
}

Collection Collection::weighted(std::span<const double> weights, std::optional<std::int64_t> length) const {
  const auto weight = [&](std::int64_t sample) { return weights[sample]; };
  return weighted(std::make_shared<const Shares>(std::ssize(weights), weight, "sample"), length);
}

Collection Collection::weighted(std::shared_ptr<const Shares> shares,
                                std::optional<std::int64_t> length) const {
  if (shares->size() != size())
    refuse("A dataset of ", size(), " samples needs as many weights, got ", shares->size(), '.');
  return blended(std::make_shared<const Blend>(std::vector{*this}, std::move(shares), length.value_or(size()),
                                               true, Drawing{}));
}

Collection Collection::packed(std::int64_t length, bool split) const {
  auto packed_rows = std::make_shared<const PackedRows>(*this, length, split);
  const Rows rows{length, split, size() / packed_rows->rows() + (split ? 2 : 1), packed_rows->most_samples(),
                  packed_rows->neighbours()};
  Collection collection = blended(std::make_shared<const Blend>(std::move(packed_rows), Drawing{}));
  collection.rows_ = rows;
  return collection;
}

Collection Collection::blended(std::shared_ptr<const Blend> blend) const {
  Collection collection = without_samples();
  collection.member_starts_ = {};
  collection.member_starts_.append(blend->length);
  collection.runs_ = {{0, nullptr}};
  collection.run_starts_.append(blend->length);
  collection.members_ = {{std::move(blend), 0}};
  collection.changes_with_epoch_ = true;
  return collection;
}

Collection Collection::drawn(const Drawing& drawing) const {
  Collection collection = *this;
  for (std::size_t at = 0; at < members_.size(); ++at) {
    const Member& member = members_[at];
    if (!member.blend) continue;
    const Drawing own{seed_of_member(drawing.seed, static_cast<std::int64_t>(at)), drawing.shuffle,
                      drawing.run_length, drawing.by_source && member.whole, drawing.repacks};
    collection.members_[at].blend = member.blend->drawn(own);
  }
  return collection;
}

Drawing Collection::drawing_for(std::uint64_t seed, bool shuffle, std::int64_t block_size) const {
  const Order order{size(), seed, shuffle, block_size, neighbours(), chunk_samples()};
  return {seed, shuffle, block_size > 0 ? run_length_of(order) : 0, block_size > 0};
}

Pick Collection::pick_in_epoch(std::int64_t planned, std::int64_t epoch) const {
  const std::int64_t slot = slot_of(index_of(planned));
  const std::int64_t at = member_starts_.find(slot);
  const std::int64_t within = slot - member_starts_.start(at);
  Pick pick{0, within, 0};
  if (members_[at].blend) members_[at].blend->locate({&within, 1}, epoch, {&pick, 1});
  pick.dataset += members_[at].first_dataset;
  pick.number = dataset_starts_.start(pick.dataset) + pick.sample;
  pick.repeat = planned < 0;
  return pick;
}

void Collection::unpack(std::int64_t planned, std::int64_t epoch, std::vector<Pick>& picks,
                        std::vector<Interval>& pieces) const {
  const std::int64_t slot = slot_of(index_of(planned));
  const std::int64_t at = member_starts_.find(slot);
  const std::size_t first = picks.size();
  members_[at].blend->unpack(slot - member_starts_.start(at), epoch, picks, pieces);
  for (Pick& pick : std::span(picks).subspan(first)) {
    pick.dataset += members_[at].first_dataset;
    pick.number = dataset_starts_.start(pick.dataset) + pick.sample;
    pick.repeat = planned < 0;
  }
}

std::vector<Pick> Collection::picks(std::span<const std::int64_t> planned, std::int64_t epoch) const {
  if (!changes_with_epoch_) return {};
  std::vector<Pick> picks(planned.size());
  if (members_.size() > 1) {
    std::ranges::transform(planned, picks.begin(), [&](std::int64_t each) { return pick(each, epoch); });
    return picks;
  }
  std::vector<std::int64_t> places(planned.size());
  std::ranges::transform(planned, places.begin(), [&](std::int64_t each) { return slot_of(index_of(each)); });
  members_[0].blend->locate(places, epoch, picks);
  for (std::size_t i = 0; i < picks.size(); ++i) {
    picks[i].number = dataset_starts_.start(picks[i].dataset) + picks[i].sample;
    picks[i].repeat = planned[i] < 0;
  }
  return picks;
}

std::uint64_t Collection::with_blends(std::uint64_t digest) const {
  for (const Member& member : members_) {
    if (!member.blend) continue;
    const Blend& blend = *member.blend;
    for (const std::int64_t value : {member.first_dataset, blend.weighting ? ~blend.length : blend.length})
      digest = derive_key(digest, value);
    digest = derive_key(digest,
                        blend.packed_rows ? blend.packed_rows->fingerprint() : blend.shares->fingerprint());
    for (const Collection& collection : blend.collections)
      digest = derive_key(digest, collection.fingerprint());
  }
  return digest;
}

}  // namespace fastshard
