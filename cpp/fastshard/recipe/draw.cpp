#include "fastshard/recipe/draw.hpp"

#include <cmath>

#include "fastshard/base/portable_math.hpp"

namespace fastshard {
namespace {

constexpr Range default_area{0.08, 1};
constexpr Range default_aspect{3.0 / 4, 4.0 / 3};

double uniform(std::uint64_t key, std::uint64_t which) {
  return static_cast<double>(derive_key(key, which) >> 11) * 0x1p-53;
}

double between(double low, double high, double share) { return low + (high - low) * share; }

// Ranges that share a key are applied together, as far as their chances allow.
std::optional<double> amount(const std::optional<Range>& range, std::uint64_t key, std::uint64_t which = 0) {
  if (!range || uniform(key, 0) >= range->chance) return std::nullopt;
  return between(range->low, range->high, uniform(key, 1 + which));
}

Warp draw_warp(const Augment& augment, const Draw& draw) {
  Warp warp{.scale = amount(augment.scale, draw.retried_key_for(Choice::scale)).value_or(1)};
  for (std::size_t axis = 0; axis < augment.rotate.size(); ++axis)
    warp.degrees[axis] =
        amount(augment.rotate[axis], draw.retried_key_for(Choice::rotation), axis).value_or(0);
  return warp;
}

// As torchvision's RandomResizedCrop: ten tries, and then the largest window in the middle.
Window window_in(const Augment& augment, const Draw& draw, std::int64_t height, std::int64_t width) {
  const std::uint64_t key = draw.retried_key_for(Choice::window);
  const Range area = augment.area.value_or(default_area);
  Range aspect = augment.aspect.value_or(default_aspect);
  if (uniform(key, 0) >= area.chance) return {0, 0, height, width};
  if (uniform(key, 1) >= aspect.chance) aspect = {1, 1};
  const auto rounded = [](double length) { return static_cast<std::int64_t>(std::llrint(length)); };
  for (std::uint64_t attempt = 0; attempt < 10; ++attempt) {
    const std::uint64_t own = derive_key(key, 2 + attempt);
    const double pixels = static_cast<double>(height) * width * between(area.low, area.high, uniform(own, 0));
    const double ratio =
        portable_exp(between(portable_log(aspect.low), portable_log(aspect.high), uniform(own, 1)));
    const std::int64_t rows = rounded(std::sqrt(pixels / ratio));
    const std::int64_t columns = rounded(std::sqrt(pixels * ratio));
    if (rows < 1 || rows > height || columns < 1 || columns > width) continue;
    return {static_cast<std::int64_t>(derive_key(own, 2) % (height - rows + 1)),
            static_cast<std::int64_t>(derive_key(own, 3) % (width - columns + 1)), rows, columns};
  }
  const std::int64_t rows = std::clamp<std::int64_t>(rounded(width / aspect.low), 1, height);
  const std::int64_t columns = std::clamp<std::int64_t>(rounded(height * aspect.high), 1, width);
  return {(height - rows) / 2, (width - columns) / 2, rows, columns};
}

JitterOf<double> draw_jitter(const Jitter& jitter, const Draw& draw) {
  const auto drawn = [key = draw.key_for(Choice::jitter)](const std::optional<Range>& range,
                                                          std::uint64_t which) {
    return amount(range, derive_key(key, which));
  };
  return {drawn(jitter.noise, 0),    drawn(jitter.blur, 1),    drawn(jitter.brightness, 2),
          drawn(jitter.contrast, 3), drawn(jitter.coarsen, 4), drawn(jitter.gamma, 5)};
}

void draw_color(const Color& color, Draw& draw) {
  enum Part : std::uint8_t { applied, greyed, order, amounts };
  const std::uint64_t key = draw.key_for(Choice::color);
  const std::array ranges{&color.brightness, &color.contrast, &color.saturation, &color.hue};
  std::array<std::uint8_t, 4> kinds{0, 1, 2, 3};
  for (std::size_t i = kinds.size(); i > 1; --i)
    std::swap(kinds[i - 1], kinds[derive_key(derive_key(key, order), i) % i]);
  draw.color_steps = 0;
  for (const std::uint8_t kind : kinds) {
    const std::optional<double> drawn = amount(*ranges[kind], derive_key(key, amounts + kind));
    if (drawn && uniform(key, applied) < color.chance)
      draw.color[draw.color_steps++] = {static_cast<ColorStep::Kind>(kind), static_cast<float>(*drawn)};
  }
  if (uniform(key, greyed) < color.grey) draw.color[draw.color_steps++] = {ColorStep::Kind::grey};
}

}  // namespace

Draw DrawRule::operator()(const Draw& first, int view) const {
  Draw draw{.key = derive_key(first.key_for(Choice::view), view),
            .own_key = first.own_key,
            .patch = first.patch,
            .start = first.start,
            .piece = first.piece,
            .sample = first.sample,
            .epoch_key = first.epoch_key};
  draw.orientation = orientation_of(augment, draw.key);
  draw_crop(draw, slack);
  if (has_amounts) draw_amounts(draw, true);
  return draw;
}

void DrawRule::draw_window(Draw& draw, const PerRole& picture) const {
  if (augment.resizes()) draw.window = window_in(augment, draw, picture[along_height], picture[along_width]);
}

void DrawRule::draw_amounts(Draw& draw, bool warps) const {
  if (warps) draw.warp = draw_warp(augment, draw);
  draw_window(draw, padded);
  if (augment.jitter) draw.jitter = draw_jitter(*augment.jitter, draw);
  if (augment.color) draw_color(*augment.color, draw);
  draw.warped = draw.warp != Warp{};
  draw.jittered = draw.jitter.any();
}

}  // namespace fastshard
