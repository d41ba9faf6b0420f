#include "fastshard/cpu/color.hpp"

#include "fastshard/kernels/value_kernels.hpp"

namespace fastshard {

// One pass, or two if contrast needs the mean of what the steps before it have made.
void color_frame(const Recipe::Coloring& coloring, const Draw& draw, std::int64_t frame, float* values,
                 const Kernels& kernels) {
  ColorPass pass{};
  pass.pixels = coloring.pixels;
  for (int channel = 0; channel < 3; ++channel) {
    pass.planes[channel] = values + (channel * coloring.frames + frame) * coloring.pixels;
    pass.mean[channel] = coloring.mean[channel];
    pass.scale[channel] = coloring.scale[channel];
  }
  const auto run = [&](std::span<const ColorStep> steps, GreySum* sum) {
    pass.steps = steps.data();
    pass.count = std::ssize(steps);
    pass.sum = sum;
    value_kernels(kernels).recolor(pass);
  };
  const std::span steps = std::span(draw.color).first(draw.color_steps);
  const auto contrast = std::ranges::find(steps, ColorStep::Kind::contrast, &ColorStep::kind);
  if (contrast == steps.end()) return run(steps, nullptr);
  GreySum sum;
  run({steps.begin(), contrast}, &sum);
  const auto pixels = static_cast<double>(std::max<std::int64_t>(sum.pixels, 1));
  pass.mean_grey = static_cast<float>(static_cast<double>(sum.units) / grey_units / pixels);
  run({contrast, steps.end()}, nullptr);
}

}  // namespace fastshard
