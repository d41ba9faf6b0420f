#include "fastshard/prepare/narrowing.hpp"

namespace fastshard {
namespace {

constexpr std::int64_t most_probes = 1024;
constexpr double lone_read_values = 1024;  // What reading a sample by itself costs beyond its values.

// By output. Empty for one that stays as it is.
using KeptSteps = std::vector<Shape>;

const Axis* window_of(const Output& output) {
  if (!output.layout || output.layout->positions_after) return nullptr;
  const FieldLayout& field = *output.layout;
  const auto found = std::ranges::find(field.axes, 0, &Axis::stored);
  return found == field.axes.end() ? nullptr : &*found;
}

// Those that are new after a window that lies up to `depth` strides back.
KeptSteps last_steps(const Dataset& dataset, std::int64_t depth) {
  KeptSteps kept(dataset.outputs().size());
  for (std::size_t field = 0; field < kept.size(); ++field) {
    const std::optional<FieldLayout>& layout = dataset.outputs()[field].layout;
    const Axis* window = window_of(dataset.outputs()[field]);
    if (!layout || window == nullptr || window->dropped) continue;
    std::vector<Interval> steps = Footprint(*layout).steps();
    std::ranges::reverse(steps);
    std::map<std::int64_t, std::int64_t> later;  // By the remainder of the stride.
    for (const Interval& run : steps) {
      for (std::int64_t step = run.end() - 1; step >= run.start; --step) {
        if (later[step % dataset.options().stride]++ < depth) kept[field].push_back(step);
      }
    }
    std::ranges::reverse(kept[field]);
  }
  return kept;
}

double value_count(const Dataset& dataset, const KeptSteps& kept) {
  std::int64_t total = 0;
  for (std::size_t field = 0; field < dataset.outputs().size(); ++field) {
    const Output& output = dataset.outputs()[field];
    std::int64_t values = element_count(output.type.shape);
    if (!kept.empty() && !kept[field].empty())
      values = values / window_of(output)->extent * std::ssize(kept[field]);
    total += values;
  }
  return static_cast<double>(total);
}

// The values read for a typical sample. One that needs other steps is read again, whole.
double cost_of(const Coverage& coverage, std::int64_t depth) {
  const Collection& collection = coverage.assembler().collection();
  const std::int64_t probes = std::min(collection.size(), most_probes);
  struct Trial {
    double values;
    std::vector<std::vector<Interval>> steps;
  };
  std::map<std::int64_t, Trial> trials;
  CoverageCursor cursor(coverage);
  double cost = 0;
  for (std::int64_t probe = 0; probe < probes; ++probe) {
    const std::int64_t number =
        cursor.move_to(static_cast<std::int64_t>(derive_key(0, probe) % collection.size()));
    const Dataset& dataset = *collection.datasets()[number];
    const auto [entry, is_new] = trials.try_emplace(number);
    Trial& trial = entry->second;
    if (is_new) {
      const KeptSteps kept = last_steps(dataset, depth);
      trial.values = value_count(dataset, kept);
      for (const Shape& steps : kept) trial.steps.push_back(intervals_of(steps));
    }
    const auto fits = [](const auto& steps, const Contribution& contribution) {
      return steps.empty() || holds(steps, contribution);
    };
    cost += trial.values;
    if (!std::ranges::equal(trial.steps, cursor.contributions(), fits))
      cost += value_count(dataset, {}) + lone_read_values;
  }
  return cost / static_cast<double>(probes);
}

std::shared_ptr<const Dataset> taking_steps(const std::shared_ptr<const Dataset>& dataset,
                                            const KeptSteps& kept) {
  DatasetOptions options = dataset->options();
  for (std::size_t field = 0; field < kept.size(); ++field) {
    if (kept[field].empty()) continue;
    options.fields[field].steps = Selection{kept[field]};
    options.fields[field].take.erase(window_of(dataset->outputs()[field])->name);
  }
  if (options.patches)
    options.patches->make = [&](const Scenes&) {
      return std::shared_ptr<const Cutter>(dataset, dataset->cutter());
    };
  return std::make_shared<const Dataset>(std::shared_ptr<const ShardSet>(dataset, &dataset->shards()),
                                         std::move(options));
}

}  // namespace

bool holds(std::span<const Interval> steps, const Contribution& contribution) {
  return std::ranges::all_of(contribution.blocks, [&](const Block& block) {
    const auto run = std::ranges::upper_bound(steps, block[0].start, {}, &Interval::end);
    return run != steps.end() && run->start <= block[0].start && run->end() >= block[0].end();
  });
}

std::optional<Collection> narrowed(const Coverage& coverage) {
  const std::vector<std::shared_ptr<const Dataset>>& datasets = coverage.assembler().collection().datasets();
  const auto stays = [](const std::shared_ptr<const Dataset>& dataset) {
    return 2 * dataset->options().stride > dataset->options().window || dataset->scenes().slides() ||
           std::ranges::any_of(dataset->outputs(),
                               [](const Output& output) {
                                 return output.info >= Info::shape || output.type.varying != 0 ||
                                        (output.layout && output.layout->first);
                               }) ||
           std::ranges::count(dataset->outputs(), Info::source, &Output::info) > 0;
  };
  if (coverage.has_drawn_samples() || std::ranges::any_of(datasets, stays)) return std::nullopt;
  const Dataset& first = *datasets[0];
  double least = value_count(first, {}) / 2;
  std::int64_t best = 0;
  for (std::int64_t depth = 1; depth < first.options().window; depth *= 2) {
    if (value_count(first, last_steps(first, depth)) >= least) break;
    if (const double cost = cost_of(coverage, depth); cost < least) {
      least = cost;
      best = depth;
    }
  }
  if (best == 0) return std::nullopt;
  std::map<const Dataset*, std::shared_ptr<const Dataset>> copies;
  std::vector<Collection> collections;
  for (const auto& dataset : datasets) {
    std::shared_ptr<const Dataset>& copy = copies[dataset.get()];
    if (!copy) copy = taking_steps(dataset, last_steps(*dataset, best));
    if (copy->types() != copies[&first]->types()) return std::nullopt;
    collections.emplace_back(copy);
  }
  return Collection::join(collections);
}

}  // namespace fastshard
