#include "fastshard/recipe/warp_fit.hpp"

#include <cmath>

namespace fastshard {
namespace {

constexpr int attempts = 32;
constexpr int shifts = 8;          // Of growing lengths, up to half the patch.
constexpr int max_retries = 1024;  // Those that draw no warp are no attempt.
constexpr int unwarped_attempts = 64;

// In any of its readings: a rule and a field often need different ones.
bool reads(const FieldLayout& field, const Array* array) {
  return std::ranges::count(field.arrays(), array->name, &Array::name) > 0;
}

// A little towards the stored pixel that one of the grid's shows, lest rounding take a neighbour as near.
double nudge(const AxisPlace& place, std::int64_t pixel) {
  double centre = place.start + place.step * (static_cast<double>(pixel) + 0.5);
  if (place.is_reversed) centre = static_cast<double>(place.stored) - centre;
  return (std::floor(centre + 0x1p-17) + 0.5 - centre) / (place.is_reversed ? -place.step : place.step) / 256;
}

}  // namespace

std::shared_ptr<const WarpFit> WarpFit::find(const Scenes& scenes, const DrawRule& rule,
                                             std::span<FieldLayout* const> fields) {
  if (rule.cutter == nullptr || !rule.augment.warps()) return nullptr;
  std::vector<const FieldLayout*> warped;
  std::ranges::copy_if(fields, std::back_inserter(warped), [](const FieldLayout* field) {
    return std::ranges::any_of(field->axes, [](const Axis& axis) { return axis.role >= 0 && axis.cut >= 0; });
  });
  if (warped.empty() || (rule.cutter->focus_array() == nullptr && rule.cutter->avoided()->empty()))
    return nullptr;
  return std::shared_ptr<const WarpFit>(new WarpFit(scenes, rule, warped));
}

WarpFit::WarpFit(const Scenes& scenes, const DrawRule& rule, std::span<const FieldLayout* const> fields)
    : scenes_(scenes), rule_(rule), avoided_(rule.cutter->avoided()) {
  if (!avoided_->empty()) margins_ = rule.cutter->margins();
  for (const FieldLayout* field : fields) {
    Shown own{Geometry(*field, rule.augment), field->array, {}};
    // A share counts the avoided values themselves, which only their own array spreads.
    for (const Avoided& each : *avoided_)
      own.blends.push_back(
          (field->resample != Resample::nearest && (each.share == 0 || reads(*field, each.array))) ||
          (each.share == 0 && field->lies_between_pixels()));
    const auto is_alike = [&](const Shown& other) {
      return other.geometry == own.geometry && other.blends == own.blends;
    };
    if (std::ranges::none_of(shown_, is_alike)) shown_.push_back(std::move(own));
  }
  const Array* const array = rule.cutter->focus_array();
  if (array == nullptr) return;
  const FieldLayout& finest = **std::ranges::max_element(fields, {}, [&](const FieldLayout* field) {
    std::int64_t outputs = 1;
    for (const Axis& axis : field->axes) outputs *= axis.grid >= 0 ? axis.extent : 1;
    return std::tuple(reads(*field, array), outputs, field->resample);
  });
  focus_.emplace(Shown{Geometry(finest, rule.augment), finest.array, {}});
  focus_is_label_ = reads(finest, array) && finest.resample != Resample::linear;
  for (const Axis& axis : finest.axes) {
    const auto& placing = axis.on_grid.placing;
    if (focus_is_label_ && axis.role >= 0 && axis.cut >= 0 && placing && !placing->is_aligned)
      between_pixels_.push_back(axis);
  }
}

Placed WarpFit::place(const Shown& shown, const Draw& draw) const {
  return shown.geometry.place_on_grid(
      draw, Box{nullptr, scenes_.place(*shown.array, draw.patch.scene).segment, 0, {}});
}

WarpFit::Hold WarpFit::hold(const Shown& shown, const Draw& draw, const PerCut& element) const {
  const auto [mapping, scene] = place(shown, draw);
  Hold found{true, true, {}};
  for (int axis = 0; axis < 3; ++axis) {
    if (const int cut = shown.geometry.cut_axis(axis); cut >= 0)
      found.miss[axis] = static_cast<double>(element[cut] - scene[axis].start) - mapping.centre[axis];
  }
  const Lengths arm = found.miss;
  const Matrix inverse = inverse_of(mapping.matrix);
  for (int along = 0; along < 3; ++along) {
    const double middle = static_cast<double>(mapping.size[along] - 1) / 2;
    const double index = inverse[along][0] * arm[0] + inverse[along][1] * arm[1] + inverse[along][2] * arm[2];
    const double nearest = std::clamp(std::floor(index + middle + 0.5), 0.0, 2 * middle) - middle;
    found.inside = found.inside && std::abs(index) < middle + 0.5;
    for (int axis = 0; axis < 3; ++axis) found.miss[axis] -= mapping.matrix[axis][along] * nearest;
  }
  double weight = 1;  // The element's, in that output.
  for (int axis = 0; axis < 3; ++axis) {
    if (shown.geometry.cut_axis(axis) < 0 || !shown.geometry.is_augmented(axis)) found.miss[axis] = 0;
    const double share = std::max(0.0, 1 - std::abs(found.miss[axis]));
    weight = shown.geometry.resample() == Resample::vote ? weight * share : std::min(weight, share);
  }
  found.delivered = found.inside && between_pixels_.empty() && (!focus_is_label_ || weight > 0.501);
  return found;
}

Draw WarpFit::holding(Draw draw, const std::optional<PerCut>& element) const {
  if (!element || !focus_) return draw;
  const Hold found = hold(*focus_, draw, *element);
  for (int axis = 0; axis < 3 && !found.delivered; ++axis) draw.shift[axis] += found.miss[axis];
  for (const Axis& axis : between_pixels_)
    draw.shift[axis.grid] += nudge(axis.on_grid.placing->at(draw.patch.scene), (*element)[axis.cut]);
  return draw;
}

bool WarpFit::is_allowed(const Draw& draw) const {
  PerCut extent{};
  std::array<Interval, max_cut_axes> patch{};
  for (int cut = 0; cut < scenes_.axes(); ++cut) {
    extent[cut] = scenes_.extent(draw.patch.scene, cut);
    const std::int64_t first = std::clamp<std::int64_t>(draw.patch.origin[cut], 0, extent[cut]);
    patch[cut] = {first, std::clamp(draw.patch.origin[cut] + scenes_.size(cut), first, extent[cut]) - first};
  }
  for (const Shown& shown : shown_) {
    const Placed placed = place(shown, draw);
    for (std::size_t i = 0; i < avoided_->size(); ++i) {
      const Avoided& rule = (*avoided_)[i];
      if (!draw.warped && rule.share == 0) continue;  // It shows nothing but the patch.
      if (!keeps(rule,
                 {shown.geometry, placed, draw.patch.scene, scenes_.axes(), extent, patch, shown.blends[i]}))
        return false;
    }
  }
  return true;
}

// Every other crop lies at an end, which is where one that just fits is most likely to be.
Draw WarpFit::redrawn(Draw draw, int retry) const {
  draw.retry = static_cast<std::uint16_t>(retry);
  for (int role = 0; role < roles && retry > 0; ++role) {
    const std::uint64_t bits = draw.retried_key_for(static_cast<Choice>(role));
    const auto slack = static_cast<std::uint64_t>(rule_.slack[role]);
    draw.crop[role] =
        static_cast<std::int64_t>(draw.warped || retry % 2 == 1 ? bits % (slack + 1) : bits % 2 * slack);
  }
  rule_.draw_amounts(draw, draw.warped);
  return draw;
}

// By whole pixels, and no nearer to an edge than patches come.
Draw WarpFit::shifted(Draw draw, int attempt) const {
  const std::uint64_t key = derive_key(draw.key_for(Choice::shift), attempt);
  for (int axis = 0; axis < 3; ++axis) {
    const auto moves = [&](const Shown& shown) {
      return shown.geometry.is_augmented(axis) && shown.geometry.cut_axis(axis) >= 0;
    };
    const auto found = std::ranges::find_if(shown_, moves);
    if (found == shown_.end()) continue;
    const int cut = found->geometry.cut_axis(axis);
    const std::int64_t reach = scenes_.size(cut) * ((attempt - 1) % shifts + 1) / (2 * shifts) + 1;
    const std::int64_t origin = draw.patch.origin[cut];
    const std::int64_t after = scenes_.extent(draw.patch.scene, cut) - scenes_.size(cut) - origin;
    const std::int64_t back = std::clamp<std::int64_t>(origin - margins_.before[cut], 0, reach);
    const std::int64_t forth =
        std::clamp<std::int64_t>(after - std::max<std::int64_t>(margins_.after[cut], 0), 0, reach);
    draw.shift[axis] =
        static_cast<double>(static_cast<std::int64_t>(derive_key(key, axis) % (back + forth + 1)) - back);
  }
  return draw;
}

Draw WarpFit::allowed(const Draw& draw, const std::optional<PerCut>& element) const {
  const bool moves = rule_.cutter->is_random();
  Draw amounts = draw;
  for (int attempt = 0, retry = 0; attempt < attempts; ++attempt) {
    if (attempt > (moves ? shifts : 0)) {
      do {
        if (++retry > max_retries) return unwarped(draw, element);
        amounts = redrawn(draw, retry);
      } while (!amounts.warped);
    }
    const Draw trial = holding(moves && attempt > 0 ? shifted(amounts, attempt) : amounts, element);
    if (is_allowed(trial)) return trial;
  }
  return unwarped(draw, element);
}

// A crop can hold more than the patch's share, or miss the element. Avoid comes first.
Draw WarpFit::unwarped(Draw draw, const std::optional<PerCut>& element) const {
  draw.warp = {};
  draw.warped = false;
  std::optional<Draw> second_best;
  for (int retry = 0; retry < unwarped_attempts && rule_.augment.crops(); ++retry) {
    const Draw trial = redrawn(draw, retry);
    const bool holds = !element || !focus_ || hold(*focus_, trial, *element).inside;
    if ((!holds && second_best) || !is_allowed(trial)) continue;
    if (holds) return trial;
    second_best = trial;
  }
  return second_best.value_or(draw);
}

Draw WarpFit::operator()(const Draw& draw) const {
  const std::optional<PerCut> element = rule_.focused(draw);
  if (avoided_->empty()) return holding(draw, element);
  Recent& recent = recent_.get();
  std::optional<Draw>& known = recent.draws[draw.key % recent.draws.size()];
  {
    const std::lock_guard lock(recent.mutex);
    if (known && known->key == draw.key && known->patch.scene == draw.patch.scene &&
        known->patch.origin == draw.patch.origin)
      return *known;
  }
  const Draw found = allowed(draw, element);
  const std::lock_guard lock(recent.mutex);
  known = found;
  return found;
}

}  // namespace fastshard
