#pragma once

#include "fastshard/cpu/field_program.hpp"
#include "fastshard/cpu/finisher.hpp"
#include "fastshard/cpu/resampler.hpp"
#include "fastshard/cpu/stacker.hpp"

namespace fastshard {

// What makes a field for one kind of draw: perhaps a stacker, a program or a resampler, and then perhaps a
// finisher.
struct FieldRoute {
  std::size_t input = 0;
  std::size_t output = 0;
  std::int64_t offset = 0;                      // Of its bytes in the output.
  std::shared_ptr<const Stacker> stacker = {};  // Which has the input, in place of that number.
  std::shared_ptr<const FieldProgram> program = {};
  std::shared_ptr<const Resampler> resampler = {};
  std::shared_ptr<const Finisher> finisher = {};
};

// A field's routes for samples that draw a warp or none, and jitter or none.
class FieldRoutes {
 public:
  FieldRoutes(const Regions& regions, const Regions::FieldInput& field, const Augment& augment,
              const Kernels& kernels, const FieldRoutes* earlier);

  const FieldRoute& operator[](const Draw& draw) const {
    return routes_[draw.warped ? 1 : 0][draw.jittered ? 1 : 0];
  }
  bool scalar() const { return routes_[0][0].program && routes_[0][0].program->scalar(); }
  std::int64_t scratch_bytes() const { return scratch_bytes_; }

 private:
  FieldRoute routes_[2][2];
  std::int64_t scratch_bytes_ = 0;
};

}  // namespace fastshard
