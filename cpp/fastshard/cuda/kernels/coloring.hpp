// The steps of kernels/color.hpp, for one pixel.
#pragma once

#include "fastshard/cuda/kernels/item.hpp"

namespace fastshard::cuda {

inline float in_unit(float value) { return clipped(value, 0.0F, 1.0F); }

struct Pixel {
  float grey() const { return red * red_in_grey + green * green_in_grey + blue * blue_in_grey; }
  Pixel blended(float share, float rest) const {
    return {in_unit(red * share + rest), in_unit(green * share + rest), in_unit(blue * share + rest)};
  }

  Pixel with_hue_turned(float sixths) const {
    const float higher = red > green ? red : green;
    const float lower = red < green ? red : green;
    const float high = higher > blue ? higher : blue;
    const float spread = high - (lower < blue ? lower : blue);
    const float lean = high == red ? green - blue : (high == green ? blue - red : red - green);
    float hue =
        lean / (spread > 0 ? spread : 1) + (high == red ? sixths : sixths + (high == green ? 2.0F : 4.0F));
    hue = hue >= 5 ? hue - 6 : hue;
    const auto channel = [&](float centre) {
      const float away = magnitude(hue - centre);
      return high - spread * in_unit((away < 6 - away ? away : 6 - away) - 1);
    };
    return {channel(0), channel(2), channel(4)};
  }

  Pixel after(ColorStep step, float mean_grey) const {
    const float amount = step.amount;
    if (step.kind == ColorStep::Kind::brightness) return blended(amount, -0.0F);
    if (step.kind == ColorStep::Kind::contrast) return blended(amount, mean_grey * (1 - amount));
    if (step.kind == ColorStep::Kind::saturation) return blended(amount, grey() * (1 - amount));
    if (step.kind == ColorStep::Kind::hue) return with_hue_turned(6 * (amount < 0 ? amount + 1 : amount));
    return {grey(), grey(), grey()};
  }

  float red;
  float green;
  float blue;
};

inline Pixel pixel_at(const Coloring& task, const float* red) {
  return {red[0], red[task.channel_pitch], red[2 * task.channel_pitch]};
}

// As the steps before contrast leave them. An item is a part.
inline void sum_greys(const Item& item) {
  const Coloring& task = item.task<Coloring>();
  GreySum sum{};
  for (std::uint32_t at = item.index; at < task.pixels; at += task.parts) {
    Pixel pixel = pixel_at(task, item.at<const float>(item.entry.from) + at);
    for (const ColorStep* step = task.steps; step->kind != ColorStep::Kind::contrast; ++step)
      pixel = pixel.after(*step, 0);
    if (is_nan(pixel.grey())) continue;
    sum.units += static_cast<std::int32_t>(in_unit(pixel.grey()) * grey_units);
    ++sum.pixels;
  }
  item.at<GreySum>(item.entry.to)[1 + item.index] = sum;
}

// It leaves the mean's bits in place of the units.
inline void total_greys(const Item& item) {
  auto* const sums = item.at<GreySum>(item.entry.to);
  GreySum total{};
  for (std::uint32_t part = 1; part <= item.task<Coloring>().parts; ++part)
    total = {total.units + sums[part].units, total.pixels + sums[part].pixels};
  const auto pixels = static_cast<double>(most<std::int64_t>(total.pixels, 1));
  sums[0].units = bits_of(static_cast<float>(static_cast<double>(total.units) / grey_units / pixels));
}

inline void recolor(const Item& item) {
  const Coloring& task = item.task<Coloring>();
  float* const red = item.at<float>(item.entry.from) + item.index;
  const float mean_grey = task.parts == 0 ? 0 : real_of<float>(item.at<const GreySum>(item.entry.to)->units);
  Pixel pixel = pixel_at(task, red);
  for (std::uint32_t step = 0; step < task.count; ++step) pixel = pixel.after(task.steps[step], mean_grey);
  red[0] = (pixel.red - task.mean[0]) * task.scale[0];
  red[task.channel_pitch] = (pixel.green - task.mean[1]) * task.scale[1];
  red[2 * task.channel_pitch] = (pixel.blue - task.mean[2]) * task.scale[2];
}

}  // namespace fastshard::cuda
