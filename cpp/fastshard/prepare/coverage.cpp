#include "fastshard/prepare/coverage.hpp"

#include "fastshard/kernels/dispatch.hpp"
#include "fastshard/prepare/measured.hpp"

namespace fastshard {
namespace {

constexpr int block_axes = std::tuple_size_v<Block>;

// Whether other samples may show the same row of it, other than by windows that overlap.
bool is_shared(const FieldLayout& field, const Scenes& scenes) {
  return field.is_static || (scenes.window() > 0 && scenes.steps_of(*field.array).window == 0);
}

std::int64_t first_position_served(const FieldLayout& field, const Scenes& scenes, std::int64_t scene) {
  std::int64_t latest = 0;
  for (const Array* array : field.arrays())
    latest = std::max(latest, scenes.first_position_sharing(*array, scene));
  return latest;
}

// All that lies inside the scene.
void start_contribution(const Footprint& footprint, const Scenes& scenes, const Patch& patch, bool slides,
                        Contribution& contribution) {
  contribution.whole = !footprint.repeats();
  contribution.blocks.clear();
  Block block;
  block.fill({0, 1});
  for (int axis = 0; axis < scenes.axes(); ++axis) {
    const Interval& span = footprint.along(1 + axis);
    if (span.extent == 0) continue;
    const std::int64_t first = std::max(span.start, -patch.origin[axis]);
    const std::int64_t end = std::min(span.end(), scenes.extent(patch.scene, axis) - patch.origin[axis]);
    contribution.whole = contribution.whole && end - first == span.extent;
    if (end <= first) return;
    block[1 + axis] = {first, end - first};
  }
  for (const Interval& steps : footprint.steps()) {
    block[0] = steps;
    if (slides) {
      const auto [sequence, step] = scenes.start(patch.scene);
      const std::int64_t first = std::max(steps.start, -step);
      block[0] = {first, std::min(steps.end(), scenes.sequence_length(sequence) - step) - first};
      contribution.whole = contribution.whole && block[0] == steps;
    }
    if (block[0].extent > 0) contribution.blocks.push_back(block);
  }
}

}  // namespace

std::vector<Footprint> footprints_of(std::span<const Output> outputs) {
  std::vector<Footprint> footprints;
  for (const Output& output : outputs)
    footprints.push_back(output.layout ? Footprint(*output.layout) : Footprint());
  return footprints;
}

Coverage::Coverage(const Collection& collection) : collection_(collection.drawn({})) {
  std::map<const Dataset*, std::int64_t> firsts;
  for (const auto& dataset : collection.datasets()) {
    const std::int64_t first = firsts.try_emplace(dataset.get(), std::ssize(members_)).first->second;
    const bool drawn = dataset->cutter() != nullptr && dataset->cutter()->is_random();
    members_.push_back({dataset.get(), first, drawn, footprints_of(measured_outputs(*dataset))});
  }
}

std::unique_ptr<const Coverage> Coverage::of(const Collection& collection) {
  std::unique_ptr<Coverage> coverage(new Coverage(collection));
  if (!coverage->may_lose(false)) return nullptr;
  const bool in_order = coverage->find_order();
  if (!coverage->may_lose(in_order)) return nullptr;
  coverage->assembler_ = std::make_unique<Assembler>(coverage->collection_, Augment{}, select_kernels());
  return coverage;
}

bool Coverage::may_lose(bool in_order) const {
  for (const Member& member : members_) {
    const Dataset& dataset = *member.dataset;
    if (dataset.cutter() != nullptr || dataset.scenes().slides()) return true;
    for (std::size_t field = 0; field < member.footprints.size(); ++field) {
      const std::optional<FieldLayout>& layout = dataset.outputs()[field].layout;
      const Footprint& footprint = member.footprints[field];
      if (footprint.repeats()) return true;
      if (!layout || collection_.is_mix()) continue;
      const std::int64_t reach = footprint.steps().back().end() - footprint.steps().front().start;
      const bool overlaps = dataset.options().window > 0 && (!in_order || reach > dataset.options().stride);
      if (is_shared(*layout, dataset.scenes()) || overlaps) return true;
    }
  }
  return false;
}

Coverage::Place Coverage::place_of(const Pick& pick) const {
  const Member& member = members_[pick.dataset];
  const Cutter* cutter = member.dataset->cutter();
  return place_of(pick, cutter != nullptr ? cutter->patch(pick.sample, 0, 0) : Patch{pick.sample});
}

Coverage::Place Coverage::place_of(const Pick& pick, const Patch& patch) const {
  const Member& member = members_[pick.dataset];
  Place place{member.first, {member.dataset->scenes().position(patch.scene)}};
  std::copy_n(patch.origin.begin(), member.dataset->scenes().axes(), place.at.begin() + 1);
  return place;
}

// Returns whether the samples are in order as they come, and all differ.
bool Coverage::find_order() {
  has_drawn_samples_ = collection_.changes_with_epoch() || std::ranges::any_of(members_, &Member::drawn);
  if (collection_.is_mix() || std::ranges::all_of(members_, &Member::drawn)) return true;
  bool in_order = !has_drawn_samples_;
  Place last{-1};
  for (std::int64_t index = 0; in_order && index < collection_.size(); ++index) {
    const Place place = place_at(index);
    in_order = std::exchange(last, place) < place;
  }
  if (!in_order) sort();
  return in_order;
}

// A dataset's samples are in order already, unless a table gives their places.
void Coverage::sort() {
  std::vector<std::int64_t> starts{0};
  for (const Member& member : members_) starts.push_back(starts.back() + member.dataset->size());
  std::vector<std::pair<std::int64_t, std::int64_t>> numbered;
  for (std::int64_t index = 0; index < collection_.size(); ++index) {
    const Pick pick = collection_.pick(index);
    if (!is_drawn(pick)) numbered.emplace_back(starts[members_[pick.dataset].first] + pick.sample, index);
  }
  if (numbered.empty()) return;
  std::ranges::sort(numbered);
  order_.reserve(numbered.size());
  for (const auto& each : std::exchange(numbered, {})) order_.push_back(each.second);
  const auto place = [&](std::int64_t index) { return place_of(collection_.pick(index)); };
  const auto is_cut = [](const Member& member) { return member.dataset->cutter() != nullptr; };
  if (std::ranges::any_of(members_, is_cut) && !std::ranges::is_sorted(order_, {}, place))
    std::ranges::stable_sort(order_, {}, place);
  positions_.resize(collection_.size());
  for (std::int64_t position = 0; position < std::ssize(order_); ++position)
    positions_[order_[position]] = position;
}

std::int64_t CoverageCursor::move_to(std::int64_t index) {
  const Pick pick = coverage_.collection_.pick(index);
  const Coverage::Member& member = coverage_.members_[pick.dataset];
  const Scenes& scenes = member.dataset->scenes();
  Patch patch{pick.sample};
  if (member.dataset->cutter() != nullptr) {
    coverage_.assembler().with_draw(
        {{&index, 1}, epoch_key(0, 0, Purpose::augmentation)}, 0,
        [&](const PreparedDataset&, const Pick&, const Draw& draw) { patch = draw.patch; });
  }
  const bool drawn = coverage_.is_drawn(pick);
  const std::int64_t position = coverage_.order_.empty() ? index : coverage_.positions_[index];
  if (!drawn) {
    place_ = coverage_.place_of(pick, patch);
    places_[position & (std::ssize(places_) - 1)] = {position, place_};
  }
  const bool whole_rows = scenes.window() == 0 && scenes.axes() == 0;
  contributions_.resize(member.footprints.size());
  for (std::size_t field = 0; field < contributions_.size(); ++field) {
    const std::optional<FieldLayout>& layout = member.dataset->outputs()[field].layout;
    const bool shared = layout && is_shared(*layout, scenes);
    const bool slides = layout && scenes.slides() && !shared;
    start_contribution(member.footprints[field], scenes, patch, slides, contributions_[field]);
    if (drawn || !layout || layout->positions_after || (whole_rows && !shared)) continue;
    if (scenes.axes() == 0 && !shared && !slides && contributions_[field].blocks.size() == 1) {
      remove_rows_covered(position - 1, contributions_[field]);
      continue;
    }
    Search search{member.footprints[field], std::nullopt};
    if (shared) search.static_from = first_position_served(*layout, scenes, patch.scene);
    remove_covered(search, position - 1, contributions_[field]);
  }
  return pick.dataset;
}

const CoverageCursor::Place& CoverageCursor::place_at(std::int64_t position) {
  Known& known = places_[position & (std::ssize(places_) - 1)];
  if (known.position != position) known = {position, coverage_.place_at(position)};
  return known.place;
}

// Or -1. The place at `end` is beyond the limit, and the answer is most often near it.
std::int64_t CoverageCursor::last_up_to(const Place& limit, std::int64_t end) {
  std::int64_t low = end - 1;
  for (std::int64_t leap = 1; low >= 0 && place_at(low) > limit; leap *= 2)
    end = std::exchange(low, std::max<std::int64_t>(low - leap, -1));
  while (end - low > 1) {
    const std::int64_t middle = low + (end - low) / 2;
    (place_at(middle) > limit ? end : low) = middle;
  }
  return low;
}

// Goes back from `position` to a sample that meets the block. One that misses along an axis tells how many
// more will.
std::optional<Block> CoverageCursor::find_cover(const Search& search, const Block& block,
                                                std::int64_t& position) {
  const std::vector<Interval>& steps = search.footprint.steps();
  const std::int64_t first_row =
      search.static_from.value_or(place_.at[0] + block[0].start - steps.back().end() + 1);
  while (position >= 0) {
    Place other = place_at(position);
    if (other.dataset != place_.dataset || other.at[0] < first_row) break;
    Block cover = block;
    int missed = -1;
    for (int axis = search.static_from ? 1 : 0; axis < block_axes && missed < 0; ++axis) {
      const std::int64_t shift = other.at[axis] - place_.at[axis];
      const Interval& span =
          axis > 0 ? search.footprint.along(axis)
                   : *std::ranges::upper_bound(steps, block[0].start - shift, {}, &Interval::end);
      if (span.extent == 0) continue;
      cover[axis] = {span.start + shift, span.extent};
      if (cover[axis].start >= block[axis].end()) {
        missed = axis;
        other.at[missed] -= cover[axis].start - block[axis].end() + 1;
      } else if (cover[axis].end() <= block[axis].start) {
        missed = axis - 1;
        --other.at[missed];
      }
    }
    if (missed < 0) return cover;
    if (other.at[0] < first_row) break;
    std::fill(other.at.begin() + missed + 1, other.at.end(), std::numeric_limits<std::int64_t>::max());
    if (limits_[missed].place != other) limits_[missed] = {last_up_to(other, position), other};
    position = limits_[missed].position;
  }
  return std::nullopt;
}

// For adjacent steps of whole rows, the window before covers all that any does. Such windows may be tiny.
void CoverageCursor::remove_rows_covered(std::int64_t position, Contribution& contribution) {
  if (position < 0) return;
  const Place& before = place_at(position);
  const std::int64_t added = place_.at[0] - before.at[0];
  Interval& steps = contribution.blocks[0][0];
  if (before.dataset != place_.dataset || added >= steps.extent) return;
  contribution.whole = false;
  steps = {steps.end() - added, added};
  if (added == 0) contribution.blocks.clear();
}

void CoverageCursor::remove_covered(const Search& search, std::int64_t position, Contribution& contribution) {
  for (const Block& block : contribution.blocks) open_.emplace_back(block, position);
  contribution.blocks.clear();
  while (!open_.empty()) {
    auto [block, from] = open_.back();
    open_.pop_back();
    const std::optional<Block> cover = find_cover(search, block, from);
    if (!cover) {
      contribution.blocks.push_back(block);
      continue;
    }
    contribution.whole = false;
    for (int axis = 0; axis < block_axes; ++axis) {
      const Interval span = block[axis];
      const std::int64_t first = std::max(span.start, (*cover)[axis].start);
      const std::int64_t end = std::min(span.end(), (*cover)[axis].end());
      for (const Interval rest :
           {Interval{span.start, first - span.start}, Interval{end, span.end() - end}}) {
        block[axis] = rest;
        if (rest.extent > 0) open_.emplace_back(block, from);
      }
      block[axis] = {first, end - first};
    }
  }
}

}  // namespace fastshard
