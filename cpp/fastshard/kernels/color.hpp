// Changes the colour of planar RGB. Only value_target.cpp includes this.
#pragma once

#include "fastshard/kernels/elementary.hpp"
#include "fastshard/kernels/value_kernels.hpp"

namespace fastshard {
namespace {

struct Rgb {
  FASTSHARD_INLINE Floats grey() const {
    return red * red_in_grey + green * green_in_grey + blue * blue_in_grey;
  }

  Floats red;
  Floats green;
  Floats blue;
};

FASTSHARD_INLINE Floats within_unit(Floats value) { return clamped(value, Floats{}, splat(1.0F)); }

FASTSHARD_INLINE Rgb blended(const Rgb& own, float share, Floats other) {
  const Floats rest = other * (1 - share);
  return {within_unit(own.red * share + rest), within_unit(own.green * share + rest),
          within_unit(own.blue * share + rest)};
}

// The highest and the lowest channel keep their values. Hues count in sixths of the wheel, from -1 to 5, and
// a channel falls from the one value to the other between 1 and 2 sixths from its own hue.
FASTSHARD_INLINE Rgb with_hue_turned(const Rgb& own, float sixths) {
  const auto [red, green, blue] = own;
  const Floats higher = red > green ? red : green;
  const Floats lower = red < green ? red : green;
  const Floats high = higher > blue ? higher : blue;
  const Floats spread = high - (lower < blue ? lower : blue);
  const Floats lean = high == red ? green - blue : (high == green ? blue - red : red - green);
  const Floats nearest =
      high == red ? splat(sixths) : (high == green ? splat(sixths + 2) : splat(sixths + 4));
  Floats hue = lean / (spread > 0 ? spread : splat(1.0F)) + nearest;
  hue = hue >= 5 ? hue - 6 : hue;
  const auto channel = [&](float centre) __attribute__((always_inline)) {
    const auto away = as<Floats>(as<Words>(hue - centre) & 0x7FFFFFFF);
    const Floats around = 6 - away;
    return high - spread * within_unit((away < around ? away : around) - 1);
  };
  return {channel(0), channel(2), channel(4)};
}

// So many vectors of pixels take each step together, and stay in registers from one to the next.
constexpr int color_vectors = vector_bytes == 64 ? 4 : 2;
constexpr std::int64_t color_piece = color_vectors * float_lanes;

template <class Change>
FASTSHARD_INLINE void change_each(Rgb* pixels, const Change& change) {
#pragma GCC unroll 4
  for (int i = 0; i < color_vectors; ++i) pixels[i] = change(pixels[i]);
}

FASTSHARD_INLINE void take_step(ColorStep step, float mean_grey, Rgb* pixels) {
  const float amount = step.amount;
  switch (step.kind) {
    case ColorStep::Kind::brightness:
      return change_each(pixels, [=](const Rgb& own) {
        return Rgb{within_unit(own.red * amount), within_unit(own.green * amount),
                   within_unit(own.blue * amount)};
      });
    case ColorStep::Kind::contrast:
      return change_each(pixels, [=](const Rgb& own) { return blended(own, amount, splat(mean_grey)); });
    case ColorStep::Kind::saturation:
      return change_each(pixels, [=](const Rgb& own) { return blended(own, amount, own.grey()); });
    case ColorStep::Kind::hue:
      return change_each(pixels, [sixths = 6 * (amount < 0 ? amount + 1 : amount)](const Rgb& own)
                                     __attribute__((always_inline)) { return with_hue_turned(own, sixths); });
    default:
      return change_each(pixels, [](const Rgb& own) { return Rgb{own.grey(), own.grey(), own.grey()}; });
  }
}

// For whole pieces, and so few that the sums of lanes cannot overflow.
[[gnu::noinline]] inline void recolor_pieces(const ColorPass pass) {
  Ints units{};
  Ints counted{};
  for (std::int64_t at = 0; at < pass.pixels; at += color_piece) {
    Rgb pixels[color_vectors];
    const auto place = [&](int channel, int i) { return pass.planes[channel] + at + i * float_lanes; };
#pragma GCC unroll 4
    for (int i = 0; i < color_vectors; ++i)
      pixels[i] = {load<Floats>(place(0, i)), load<Floats>(place(1, i)), load<Floats>(place(2, i))};
    for (std::int64_t step = 0; step < pass.count; ++step)
      take_step(pass.steps[step], pass.mean_grey, pixels);
#pragma GCC unroll 4
    for (int i = 0; i < color_vectors; ++i) {
      Rgb own = pixels[i];
      if (pass.sum != nullptr) {
        const Floats grey = within_unit(own.grey());
        units += __builtin_convertvector(grey >= 0 ? grey * grey_units : Floats{}, Ints);
        counted = grey >= 0 ? counted + 1 : counted;
      } else {
        own = {(own.red - pass.mean[0]) * pass.scale[0], (own.green - pass.mean[1]) * pass.scale[1],
               (own.blue - pass.mean[2]) * pass.scale[2]};
      }
      store(place(0, i), own.red);
      store(place(1, i), own.green);
      store(place(2, i), own.blue);
    }
  }
  for (int lane = 0; pass.sum != nullptr && lane < float_lanes; ++lane) {
    pass.sum->units += units[lane];
    pass.sum->pixels += counted[lane];
  }
}

inline void recolor(const ColorPass& pass) {
  ColorPass part = pass;
  std::int64_t left = pass.pixels;
  for (; left >= color_piece; left -= part.pixels) {
    part.pixels = smaller(left - left % color_piece, 1024 * float_lanes);
    recolor_pieces(part);
    for (float*& plane : part.planes) plane += part.pixels;
  }
  if (left == 0) return;
  float last[3][color_piece];  // Padded with NaN, which no sum counts.
  for (int channel = 0; channel < 3; ++channel) {
    for (std::int64_t i = 0; i < color_piece; ++i)
      last[channel][i] = i < left ? part.planes[channel][i] : __builtin_nanf("");
    part.planes[channel] = last[channel];
  }
  part.pixels = color_piece;
  recolor_pieces(part);
  for (int channel = 0; channel < 3; ++channel)
    __builtin_memcpy(pass.planes[channel] + pass.pixels - left, last[channel], left * sizeof(float));
}

}  // namespace
}  // namespace fastshard
