#include "fastshard/sampling/grouping.hpp"

#include <map>
#include <numeric>

#include "fastshard/sampling/random.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t runs_per_section = 32;
constexpr std::int64_t keys_at_once = 4096;
constexpr std::int64_t max_kept_keys = 1 << 20;
constexpr int dealing_rounds = 4;
constexpr std::uint32_t many_copies = 8;

// Numbers for the keys that occur. Where those are few and far between, they are searched.
class KeyTable {
 public:
  explicit KeyTable(std::int64_t highest) : entries_(highest + 1) {}
  explicit KeyTable(std::vector<std::int64_t> keys) : keys_(std::move(keys)) {
    std::ranges::sort(keys_);
    keys_.erase(std::unique(keys_.begin(), keys_.end()), keys_.end());
    entries_.resize(keys_.size());
  }

  std::uint32_t& operator[](std::int64_t key) {
    return entries_[keys_.empty() ? key : std::ranges::lower_bound(keys_, key) - keys_.begin()];
  }
  template <class Visit>
  void from_highest(const Visit& visit) {
    for (std::int64_t at = std::ssize(entries_); at-- > 0;) {
      if (entries_[at] > 0) visit(keys_.empty() ? at : keys_[at], entries_[at]);
    }
  }

 private:
  std::vector<std::int64_t> keys_;
  std::vector<std::uint32_t> entries_;
};

}  // namespace

// Makes one section.
class Grouping::Builder {
 public:
  Builder(Grouping& whole, const Sizes& sizes, Kind kind, std::int64_t limit)
      : whole_(whole), sizes_(sizes), kind_(kind), limit_(limit) {}

  // Of the runs that start at `first`, `first + spacing`, ... Its samples go to the members from `at` on.
  Section build(std::int64_t first, std::int64_t run, std::int64_t spacing, std::int64_t& at) {
    for (; first < sizes_.count; first += spacing) {
      runs_.emplace_back(first, std::min(first + run, sizes_.count));
      count_ += runs_.back().second - first;
    }
    classify(at);
    used_.resize(tops_.size());
    kind_ == Kind::packs ? lay_out_packs() : lay_out_batches();
    section_.patterns.push_back({groups_, static_cast<std::uint32_t>(section_.places.size())});
    return section_;  // A copy has no spare capacity.
  }

 private:
  using Copies = std::vector<std::pair<std::uint32_t, std::int64_t>>;  // Of classes.

  template <class Visit>
  void for_each_key(const Visit& visit) const {
    std::array<std::int64_t, keys_at_once> some;
    const std::int64_t* kept = kept_.data();
    for (const auto& [start, end] : runs_) {
      for (std::int64_t first = start; first < end; first += keys_at_once) {
        const std::int64_t count = std::min(keys_at_once, end - first);
        if (kept_.empty()) sizes_.fill(first, std::span(some).first(count));
        const std::int64_t* const keys = kept_.empty() ? some.data() : std::exchange(kept, kept + count);
        for (std::int64_t i = 0; i < count; ++i) visit(first + i, keys[i]);
      }
    }
  }

  // A class of few samples would always meet the same others, so it takes in slightly smaller ones.
  bool takes_in(std::int64_t top, std::int64_t members, std::int64_t key) const {
    if (!sizes_.extents.empty()) return false;
    if (kind_ == Kind::packs) return members < 16 && top - key <= top / 128;
    return members < std::max<std::int64_t>(256, 8 * (limit_ / top)) && top - key <= top / 32;
  }

  void classify(std::int64_t& at) {
    const bool sparse = sizes_.highest_key > 8 * count_;
    if (sparse || count_ <= max_kept_keys) {
      std::vector<std::int64_t> keys;
      keys.reserve(count_);
      for_each_key([&](std::int64_t, std::int64_t key) { keys.push_back(key); });
      kept_ = std::move(keys);
    }
    KeyTable table = sparse ? KeyTable(kept_) : KeyTable(sizes_.highest_key);
    for_each_key([&](std::int64_t sample, std::int64_t key) {
      ++table[key];
      whole_.fingerprint_ += mix(sample) * (2 * key + 1);
    });
    std::vector<Class>& classes = section_.classes;
    table.from_highest([&](std::int64_t key, std::uint32_t& entry) {
      if (classes.empty() || !takes_in(tops_.back(), classes.back().count, key)) {
        classes.push_back({static_cast<std::uint32_t>(at), 0});
        tops_.push_back(key);
      }
      classes.back().count += entry;
      at += std::exchange(entry, static_cast<std::uint32_t>(at));
    });
    for_each_key([&](std::int64_t sample, std::int64_t key) {
      whole_.members_[table[key]++] = static_cast<std::uint32_t>(sample);
    });
  }

  void add_pattern(const Copies& copies, std::int64_t groups) {
    section_.patterns.push_back({groups_, static_cast<std::uint32_t>(section_.places.size())});
    groups_ += groups;
    std::int64_t samples = 0;
    for (const auto& [of_class, count] : copies) {
      section_.places.push_back({of_class, static_cast<std::uint32_t>(count), used_[of_class]});
      used_[of_class] += count * groups;
      samples += count;
    }
    whole_.most_samples_ = std::max(whole_.most_samples_, samples);
  }

  // Best fit, from the largest sample down, for all packs that are alike at once.
  void lay_out_packs() {
    struct Link {
      std::int64_t earlier;  // -1 for none.
      std::uint32_t of_class;
      std::int64_t copies;
    };
    struct Packs {
      std::int64_t last_link;
      std::int64_t count;
    };
    std::vector<Link> links;
    std::multimap<std::int64_t, Packs> by_room;
    for (std::uint32_t of_class = 0; of_class < tops_.size(); ++of_class) {
      const std::int64_t size = tops_[of_class];
      for (std::int64_t left = section_.classes[of_class].count; left > 0;) {
        const auto fit = by_room.lower_bound(size);
        const bool fresh = fit == by_room.end();
        const std::int64_t room = fresh ? limit_ : fit->first;
        const std::int64_t copies = std::min(room / size, left);
        const std::int64_t count = fresh ? left / copies : std::min(left / copies, fit->second.count);
        links.push_back({fresh ? -1 : fit->second.last_link, of_class, copies});
        if (!fresh) fit->second.count -= count;
        if (!fresh && fit->second.count == 0) by_room.erase(fit);
        by_room.emplace(room - copies * size, Packs{std::ssize(links) - 1, count});
        left -= copies * count;
      }
    }
    Copies copies;
    for (const auto& [room, packs] : by_room) {
      copies.clear();
      for (std::int64_t at = packs.last_link; at >= 0; at = links[at].earlier)
        copies.emplace_back(links[at].of_class, links[at].copies);
      std::ranges::reverse(copies);
      add_pattern(copies, packs.count);
    }
  }

  // How many of a class fit into a batch that has these. It adds them to `spent` and `bound`.
  struct Filling {
    std::int64_t samples = 0;
    std::int64_t spent = 0;  // If they are joined.
    Shape bound;             // If they are padded.
  };
  std::int64_t take(std::uint32_t of_class, Filling& batch) const {
    const std::int64_t top = tops_[of_class];
    Shape bound = sizes_.extents.empty() ? Shape{top} : sizes_.extents[top];
    for (std::size_t i = 0; i < batch.bound.size(); ++i) bound[i] = std::max(bound[i], batch.bound[i]);
    const std::int64_t size = sizes_.extents.empty() ? bound[0] : sizes_.size_of(bound);
    const std::int64_t fitting =
        kind_ == Kind::joined ? (limit_ - batch.spent) / top : limit_ / size - batch.samples;
    const std::int64_t count =
        std::clamp<std::int64_t>(fitting, 0, section_.classes[of_class].count - used_[of_class]);
    batch = {batch.samples + count, batch.spent + count * top, std::move(bound)};
    return count;
  }

  void lay_out_batches() {
    const auto left_of = [&](std::uint32_t of_class) -> std::int64_t {
      return section_.classes[of_class].count - used_[of_class];
    };
    for (std::uint32_t next = 0; next < tops_.size();) {
      Copies copies;
      Filling batch;
      for (std::uint32_t of_class = next; of_class < tops_.size(); ++of_class) {
        const std::int64_t count = take(of_class, batch);
        if (count > 0) copies.emplace_back(of_class, count);
        if (count < left_of(of_class)) break;
      }
      add_pattern(copies, copies.size() == 1 ? left_of(next) / copies.at(0).second : 1);
      while (next < tops_.size() && left_of(next) == 0) ++next;
    }
  }

  Grouping& whole_;
  const Sizes& sizes_;
  const Kind kind_;
  const std::int64_t limit_;
  std::vector<std::pair<std::int64_t, std::int64_t>> runs_;
  std::int64_t count_ = 0;
  std::vector<std::int64_t> kept_;  // The keys, unless they are too many.
  Section section_;
  std::vector<std::int64_t> tops_;   // Each class's highest key.
  std::vector<std::uint32_t> used_;  // How many of its samples have a place.
  std::uint32_t groups_ = 0;
};

Grouping::Grouping(const Sizes& sizes, Kind kind, std::int64_t limit, std::int64_t section_samples) {
  if (sizes.count > max_samples)
    refuse("Up to ", max_samples, " samples can be packed or fitted to a budget, and there are ", sizes.count,
           ". Use a Subset.");
  members_.resize(sizes.count);
  // Runs from all over the data make each section like the whole, also where that is sorted.
  const std::int64_t sections = std::max<std::int64_t>(sizes.count / section_samples, 1);
  const std::int64_t run = std::max<std::int64_t>(sizes.count / (sections * runs_per_section), 1);
  std::int64_t at = 0;
  for (std::int64_t number = 0; number < sections && number * run < sizes.count; ++number) {
    const Section& added = sections_.emplace_back(
        Builder(*this, sizes, kind, limit).build(number * run, run, sections * run, at));
    section_starts_.push_back(section_starts_.back() + added.patterns.back().first_group);
  }
  for (const std::int64_t value : {static_cast<std::int64_t>(kind), limit, sections, count()})
    fingerprint_ = derive_key(fingerprint_, value);
}

std::int64_t Grouping::section_of(std::int64_t group) const {
  return std::ranges::upper_bound(section_starts_, group) - section_starts_.begin() - 1;
}

std::int64_t Grouping::largest_section() const {
  std::int64_t most = 1;
  for (std::size_t i = 1; i < section_starts_.size(); ++i)
    most = std::max(most, section_starts_[i] - section_starts_[i - 1]);
  return most;
}

Grouping::Found Grouping::find(std::int64_t group) const {
  const std::int64_t number = section_of(group);
  const Section& section = sections_[number];
  group -= section_starts_[number];
  const auto next = std::ranges::upper_bound(
      section.patterns, group, {}, [](const Pattern& each) -> std::int64_t { return each.first_group; });
  const Pattern& own = next[-1];
  return {section, std::span(section.places).subspan(own.first_places, next->first_places - own.first_places),
          group - own.first_group};
}

std::int64_t Grouping::samples_in(std::int64_t group) const {
  std::int64_t count = 0;
  for (const Places& each : find(group).places) count += each.copies;
  return count;
}

void Grouping::deal(std::int64_t group, std::optional<std::uint64_t> key,
                    std::vector<std::int64_t>& samples) const {
  const std::size_t first = samples.size();
  const auto [section, places, number] = find(group);
  for (const Places& each : places) {
    const Class& own = section.classes[each.of_class];
    samples.resize(samples.size() + each.copies);
    const std::span<std::int64_t> added = std::span(samples).last(each.copies);
    std::iota(added.begin(), added.end(), each.first + number * each.copies);
    if (key && own.count > 1) {
      const Permutation order(own.count, *key + own.first, dealing_rounds);
      if (each.copies >= many_copies) order.apply(added.data(), each.copies);
      if (each.copies < many_copies) std::ranges::transform(added, added.begin(), std::cref(order));
    }
    for (std::int64_t& place : added) __builtin_prefetch(&members_[place += own.first]);
  }
  for (std::size_t at = first; at < samples.size(); ++at) {
    samples[at] = members_[samples[at]];
    if (key)
      std::swap(samples[at], samples[first + ((mix(*key + samples[at]) >> 32) * (at - first + 1) >> 32)]);
  }
}

}  // namespace fastshard
