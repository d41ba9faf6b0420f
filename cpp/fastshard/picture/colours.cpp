#include "fastshard/picture/colours.hpp"

#include <algorithm>
#include <cstring>

namespace fastshard::picture {
namespace {

using Colour = std::array<std::uint8_t, 3>;

template <class ColourAt>
void write_pixels(Mode mode, std::int64_t pixels, std::byte* out, const ColourAt& colour_at) {
  if (mode == Mode::rgb) {
    for (std::int64_t i = 0; i < pixels; ++i) {
      const Colour colour = colour_at(i);
      for (int channel = 0; channel < 3; ++channel) out[3 * i + channel] = std::byte{colour[channel]};
    }
    return;
  }
  for (std::int64_t i = 0; i < pixels; ++i) {
    const auto [red, green, blue] = colour_at(i);
    out[i] = static_cast<std::byte>((19595 * red + 38470 * green + 7471 * blue + 0x8000) >> 16);
  }
}

template <class Sample, int channels>
void convert_samples(Mode mode, const std::byte* in, std::int64_t pixels, std::byte* out) {
  const auto byte_at = [in](std::int64_t i) -> std::uint8_t {
    Sample value;
    std::memcpy(&value, in + i * sizeof value, sizeof value);
    // Pillow clips deep grey, and keeps the high byte of all else.
    return channels == 1 ? std::min<Sample>(value, 255) : value >> (8 * sizeof value - 8);
  };
  write_pixels(mode, pixels, out, [&](std::int64_t i) -> Colour {
    constexpr int step = channels < 3 ? 0 : 1;
    return {byte_at(channels * i), byte_at(channels * i + step), byte_at(channels * i + 2 * step)};
  });
}

template <class Sample>
constexpr std::array converters{convert_samples<Sample, 1>, convert_samples<Sample, 2>,
                                convert_samples<Sample, 3>, convert_samples<Sample, 4>};

}  // namespace

void convert(const Samples& samples, Mode mode, const std::byte* in, std::int64_t pixels, std::byte* out) {
  const bool is_plain = !samples.wide && samples.palette == nullptr;
  if (mode == Mode::stored || (is_plain && samples.channels == (mode == Mode::rgb ? 3 : 1))) {
    if (in != out) std::memcpy(out, in, pixels * samples.channels * (samples.wide ? 2 : 1));
  } else if (samples.palette != nullptr) {
    write_pixels(mode, pixels, out, [in, entries = samples.palette->data()](std::int64_t i) -> Colour {
      const std::uint8_t* entry = entries + 3 * std::to_integer<int>(in[i]);
      return {entry[0], entry[1], entry[2]};
    });
  } else {
    const auto& by_channels = samples.wide ? converters<std::uint16_t> : converters<std::uint8_t>;
    by_channels.at(samples.channels - 1)(mode, in, pixels, out);
  }
}

void cmyk_to_rgb(std::byte* row, std::int64_t pixels) {
  write_pixels(Mode::rgb, pixels, row, [row](std::int64_t i) {
    const int light = std::to_integer<int>(row[4 * i + 3]);
    Colour colour{};
    for (int ink = 0; ink < 3; ++ink) {
      const int absorbed = (255 - std::to_integer<int>(row[4 * i + ink])) * light + 128;
      colour[ink] = light - ((absorbed + (absorbed >> 8)) >> 8);
    }
    return colour;
  });
}

}  // namespace fastshard::picture
