// A back end compiles recipes, and runs jobs: a recipe together with one sample's data and draw.
#pragma once

#include "fastshard/base/crew.hpp"
#include "fastshard/base/portion.hpp"
#include "fastshard/recipe/geometry.hpp"
#include "fastshard/recipe/recipe.hpp"
#include "fastshard/store/lease.hpp"

namespace fastshard {

// A box of one sample, ready to be read.
struct Operand {
  BoxView view = {};  // A stack has none.
  bool overhangs = false;
  Box box = {};
  const Placed* placed = nullptr;   // Set for a recipe that resamples.
  const Operand* inputs = nullptr;  // Set for a stack: those of its sample, by number.

  // From the start of the box to a stored index. Rows count from the sample's.
  std::int64_t within(int axis, std::int64_t index) const {
    const Region::Axis& side = box.region->axes[axis];
    return index - (side.moving >= 0 ? box.moved[side.moving].start : side.span.start);
  }
};

class Backend;

// What a back end has made of a recipe. Immutable.
struct Program {
  Program(const Backend& owner, const Recipe& compiled) : backend(owner), recipe(compiled) {}
  virtual ~Program() = default;

  const Backend& backend;
  const Recipe& recipe;
  std::int64_t scratch_bytes = 0;  // About what it holds on each thread.
  bool scalar = false;             // Whether it moves elements one by one.
};

struct Job {
  const Program* program = nullptr;  // Null in a place that holds no job.
  const Operand* operand = nullptr;
  const Draw* draw = nullptr;
  std::byte* target = nullptr;
};

// Those of consecutive samples. What they point to lasts while they are run.
struct Jobs {
  std::span<const Job> all;
  std::int64_t per_sample;
  std::int64_t samples;  // To make. The jobs after theirs may be prefetched.
  std::int64_t ahead;    // From a job to the one that it had best prefetch.
  std::int64_t outputs;
  bool stream;  // Whether the targets had best be written past the caches.
  Portion portion;
  Crew* crew;
};

// Thread-safe. All give the same bits.
class Backend {
 public:
  virtual ~Backend() = default;

  // Null if it declines. `earlier` is a program for a recipe that is likely to be alike, or null.
  virtual std::unique_ptr<const Program> compile(const Recipe& recipe, const Program* earlier) const = 0;
  // Runs those whose programs are its own. Views may be mapped, and a fault in one is reported to the lease.
  virtual void run(const Jobs& jobs, Lease& lease) const = 0;
};

}  // namespace fastshard
