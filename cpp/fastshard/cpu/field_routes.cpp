#include "fastshard/cpu/field_routes.hpp"

namespace fastshard {
namespace {

// Also gives the scratch bytes that the route needs.
std::pair<FieldRoute, std::int64_t> make_route(const Regions& regions, const Regions::FieldInput& field,
                                               std::size_t number, const Augment& augment, bool jitters,
                                               const Kernels& kernels, const FieldProgram* earlier) {
  const Input& input = regions.input(field, number);
  FieldRoute route{number, field.output, field.offset};
  std::int64_t bytes = 0;
  if (jitters || input.geometry || field.layout.positions_after) {
    route.finisher = std::make_shared<Finisher>(field.layout, jitters ? augment.jitter : std::nullopt,
                                                field.output, kernels);
    bytes =
        route.finisher->planes_bytes() + route.finisher->scratch_bytes() + route.finisher->workspace_bytes();
  }
  const FieldLayout layout = route.finisher ? route.finisher->planes() : field.layout;
  if (input.geometry) {
    route.resampler = std::make_shared<Resampler>(layout, input, kernels);
    bytes += Resampler::workspace_bytes;
    if (!jitters && route.finisher->planes_bytes() == 0) route.finisher.reset();
  } else {
    route.program = std::make_shared<FieldProgram>(layout, input, augment, kernels, earlier);
    bytes += whole_lines(route.program->scratch_bytes());
    if (const Padder* padder = route.program->padder()) bytes += padder->scratch_bytes();
  }
  if (layout.stack != nullptr) {
    route.stacker = std::make_shared<Stacker>(field.layout, input, regions, kernels);
    bytes += route.stacker->bytes();
  }
  return {std::move(route), bytes};
}

}  // namespace

FieldRoutes::FieldRoutes(const Regions& regions, const Regions::FieldInput& field, const Augment& augment,
                         const Kernels& kernels, const FieldRoutes* earlier) {
  const auto make = [&](std::size_t number, bool jitters) {
    const FieldProgram* program =
        earlier != nullptr ? earlier->routes_[0][jitters ? 1 : 0].program.get() : nullptr;
    auto [route, bytes] = make_route(regions, field, number, augment, jitters, kernels, program);
    scratch_bytes_ = std::max(scratch_bytes_, bytes);
    return route;
  };
  const bool jitters = field.layout.jitter && augment.jitters();
  routes_[0][0] = make(field.input, false);
  routes_[0][1] = jitters ? make(field.input, true) : routes_[0][0];
  routes_[1][0] = field.warped_input ? make(*field.warped_input, false) : routes_[0][0];
  routes_[1][1] =
      !field.warped_input ? routes_[0][1] : (jitters ? make(*field.warped_input, true) : routes_[1][0]);
}

}  // namespace fastshard
