#include "fastshard/sampling/mixture.hpp"

#include <optional>
#include <queue>

#include "fastshard/base/errors.hpp"

namespace fastshard {
namespace {

constexpr std::uint64_t whole_place = std::uint64_t{1} << 63;
constexpr std::int64_t max_sources = 1 << 24;

// Huffman's tree, whose root comes last. A leaf's error is the sum of those of the forks above it, each
// scaled by the leaf's part in that branch. So a branch much lighter than all others, which would add a
// whole error to its sibling's, joins at the top instead, where no errors have yet added up.
std::vector<std::array<std::int32_t, 2>> tree_over(const Shares& shares, std::int32_t& root) {
  using Branch = std::pair<std::int64_t, std::int32_t>;
  std::priority_queue<Branch, std::vector<Branch>, std::greater<>> lightest;
  for (std::int32_t source = 0; source < shares.size(); ++source) {
    if (shares.length(source) > 0) lightest.emplace(shares.length(source), ~source);
  }
  std::vector<std::array<std::int32_t, 2>> tree;
  const auto join = [&](const Branch& left, const Branch& right) {
    tree.push_back({left.second, right.second});
    return Branch{left.first + right.first, static_cast<std::int32_t>(tree.size()) - 1};
  };
  std::optional<Branch> aside;
  while (!lightest.empty()) {
    const Branch first = lightest.top();
    lightest.pop();
    if (lightest.empty() || 2 * first.first < lightest.top().first) {
      aside = aside ? join(*aside, first) : first;
      continue;
    }
    const Branch joined = join(first, lightest.top());
    lightest.pop();
    lightest.push(joined);
  }
  root = aside.value_or(Branch{}).second;
  return tree;
}

// The sum of floor(bound + first point) over the earlier epochs, with first points that do not wrap. Each
// aligned range of 2^b epochs has evenly spaced ones, so Hermite's identity gives its sum.
Uint128 points_before(Uint128 bound, std::uint64_t seed, std::int64_t epoch) {
  Uint128 sum = (bound >> 64) * epoch;
  const Uint128 fraction = Uint128{static_cast<std::uint64_t>(bound)} + first_point_of(seed, 0);
  for (auto rest = static_cast<std::uint64_t>(epoch); rest != 0; rest &= rest - 1)
    sum += (fraction + reversed_bits(rest & (rest - 1))) << std::countr_zero(rest) >> 64;
  return sum;
}

}  // namespace

struct Mixture::Epoch {
  struct Split {
    std::uint64_t ratio;  // Of the places that go left, in 2^-63.
    std::uint64_t phase;
    Branches branches;
  };
  struct Next {
    std::uint64_t lap;
    std::int64_t index;
  };

  std::int64_t number;
  std::vector<std::int64_t> starts = {};  // Where each leaf would begin if they came in turn.
  std::vector<Split> splits = {};         // For each fork.
  std::vector<Next> next = {};            // Each leaf's first draw.
};

Mixture::Mixture(const Shares& shares, std::span<const Source> sources, std::int64_t length,
                 const Drawing& drawing)
    : drawing_(drawing.shuffle ? drawing : Drawing{}), bounds_{0} {
  checked_epoch_length(length);
  if (shares.size() != std::ssize(sources) || shares.size() > max_sources) {
    refuse("A mix needs one weight for each source, and at most ", max_sources, " sources. It has ",
           shares.size(), " weights and ", sources.size(), " sources.");
  }
  std::int32_t root = 0;
  const std::vector<Branches> tree = tree_over(shares, root);
  add_branch(tree, root);
  Uint128 covered = 0;
  for (Leaf& leaf : leaves_) {
    const Source& source = sources[leaf.source];
    if (source.size < 1)
      refuse("Source ", leaf.source, " has no samples. Give it a weight of 0, or leave it out.");
    covered += Uint128{static_cast<std::uint64_t>(shares.length(leaf.source))} * length;
    bounds_.push_back((covered / shares.total() << 64) + (covered % shares.total() << 64) / shares.total());
    leaf.size = source.size;
    leaf.key = derive_key(epoch_key(drawing_.seed, 0, Purpose::laps), leaf.source);
    if (!drawing_.shuffle || source.is_mix) continue;
    // Block shuffle cuts its own runs across these, so they are longer where an epoch still has many.
    const auto share = static_cast<std::int64_t>((bounds_.back() - bounds_[bounds_.size() - 2]) >> 64);
    const std::int64_t run = drawing_.run_length;
    leaf.run_length =
        run <= 1 ? 1 : run * std::clamp<std::int64_t>(std::min(share, leaf.size) / 64 / run, 1, 8);
  }
}

std::int32_t Mixture::add_branch(const std::vector<Branches>& tree, std::int32_t branch) {
  const auto leaves = [&] { return static_cast<std::int32_t>(leaves_.size()); };
  if (branch < 0) {
    leaves_.push_back({~branch, 0, 0, 0});
    return ~(leaves() - 1);
  }
  const auto number = static_cast<std::int32_t>(forks_.size());
  forks_.emplace_back();
  Fork fork{{}, leaves(), 0, 0};
  fork.branches[0] = add_branch(tree, tree[branch][0]);
  fork.middle = leaves();
  fork.branches[1] = add_branch(tree, tree[branch][1]);
  fork.end = leaves();
  forks_[number] = fork;
  return number;
}

std::shared_ptr<const Mixture::Epoch> Mixture::make_epoch(std::int64_t number) const {
  Epoch epoch{number};
  const std::uint64_t seed = drawing_.seed;
  for (const Uint128 bound : bounds_)
    epoch.starts.push_back(static_cast<std::int64_t>((bound + first_point_of(seed, number)) >> 64));
  for (std::size_t leaf = 0; leaf < leaves_.size(); ++leaf) {
    const Uint128 draws =
        points_before(bounds_[leaf + 1], seed, number) - points_before(bounds_[leaf], seed, number);
    const std::int64_t size = leaves_[leaf].size;
    epoch.next.push_back({static_cast<std::uint64_t>(draws / size), static_cast<std::int64_t>(draws % size)});
  }
  const std::uint64_t key = epoch_key(seed, number, Purpose::forks);
  for (const Fork& fork : forks_) {
    const Uint128 left = epoch.starts[fork.middle] - epoch.starts[fork.first];
    const std::uint64_t both = std::max<std::int64_t>(epoch.starts[fork.end] - epoch.starts[fork.first], 1);
    // The ratio is rounded up, and the phase leaves room for that, so exactly `left` places go left.
    const std::uint64_t phase =
        drawing_.shuffle ? derive_key(key, epoch.splits.size()) >> 1 : whole_place / 2;
    epoch.splits.push_back({static_cast<std::uint64_t>((left * whole_place + both - 1) / both),
                            std::min(phase, whole_place - both), fork.branches});
  }
  return std::make_shared<const Epoch>(std::move(epoch));
}

std::shared_ptr<const Mixture::Epoch> Mixture::epoch_of(std::int64_t number) const {
  Recent& recent = recent_.get();
  const std::lock_guard lock(recent.mutex);
  std::shared_ptr<const Epoch>& kept = recent.epochs[number % recent.epochs.size()];
  if (!kept || kept->number != number) kept = make_epoch(number);
  return kept;
}

// From places in `index` to leaves in `source`, with the number of each one's draw in the epoch.
void Mixture::find_leaves(const Epoch& epoch, std::span<Drawn> drawn) const {
  if (drawing_.by_source || forks_.empty()) {
    std::int64_t leaf = 0;
    for (Drawn& each : drawn) {
      if (each.index < epoch.starts[leaf] || each.index >= epoch.starts[leaf + 1])
        leaf = std::ranges::upper_bound(epoch.starts, each.index) - epoch.starts.begin() - 1;
      each = {leaf, each.index - epoch.starts[leaf], 0};
    }
    return;
  }
  // All go down a level together and without branches, so that their steps overlap in the CPU.
  constexpr std::size_t at_once = 64;
  std::array<Drawn*, at_once> pending;
  for (std::size_t start = 0; start < drawn.size(); start += at_once) {
    std::size_t left = std::min(at_once, drawn.size() - start);
    for (std::size_t i = 0; i < left; ++i) pending[i] = &drawn[start + i];
    while (left > 0) {
      std::size_t kept = 0;
      for (Drawn* each : std::span(pending).first(left)) {
        const Epoch::Split& split = epoch.splits[each->source];
        const Uint128 passed = Uint128{static_cast<std::uint64_t>(each->index)} * split.ratio + split.phase;
        const auto gone_left = static_cast<std::int64_t>(passed >> 63);
        const auto goes_right = static_cast<std::int64_t>(
            ~(static_cast<std::uint64_t>(passed) % whole_place + split.ratio) >> 63);
        each->index = gone_left + (-goes_right & (each->index - 2 * gone_left));
        each->source = split.branches[goes_right];
        pending[kept] = each;
        kept += static_cast<std::size_t>(each->source >= 0);
      }
      left = kept;
    }
  }
  for (Drawn& each : drawn) each.source = ~each.source;
}

void Mixture::locate(std::span<const std::int64_t> places, std::int64_t epoch, std::span<Drawn> drawn) const {
  constexpr std::uint64_t max_laps = std::uint64_t{1} << 62;
  const std::shared_ptr<const Epoch> tables = epoch_of(epoch);
  std::ranges::transform(places, drawn.begin(), [](std::int64_t place) { return Drawn{0, place, 0}; });
  find_leaves(*tables, drawn);
  for (Drawn& each : drawn) {
    const Leaf& leaf = leaves_[each.source];
    auto [lap, index] = tables->next[each.source];
    index += each.index;
    if (index >= leaf.size) {
      lap += index / leaf.size;
      index %= leaf.size;
    }
    if (const std::int64_t run = leaf.run_length; run == 1) {
      index = Permutation(leaf.size, leaf.key + lap)(index);
    } else if (run > 1 && index / run < leaf.size / run) {  // The last, short run stays in place.
      index = Permutation(leaf.size / run, leaf.key + lap)(index / run) * run + index % run;
    }
    each = {leaf.source, index, static_cast<std::int64_t>(lap % max_laps)};
  }
}

}  // namespace fastshard
