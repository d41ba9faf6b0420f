#pragma once

#include "fastshard/cuda/moves.hpp"
#include "fastshard/cuda/resampling_task.hpp"

namespace fastshard::cuda {

// Turns jobs into tasks, for one draft.
class JobWriter {
 public:
  JobWriter(Draft& draft, const Kernels& kernels) : draft_(draft), kernels_(kernels) {}

  // `sources` has one for each of the sample's inputs. The job's own target does not count.
  void write(const Program& program, const Job& job, const Source* sources, const Spot& target);

  // About what a job takes in a parcel, without its box and its ops, and in scratch memory.
  struct Needs {
    std::int64_t bytes;
    std::int64_t scratch_bytes;
  };
  // Or else each job has a program of its own.
  static bool follows_as_it_is(const Recipe& recipe) {
    return !recipe.varying || (recipe.ends_after_moving() && !recipe.varying->figures);
  }
  static Needs needs_of(const Recipe& recipe, std::int64_t elements, const Region& box);

 private:
  // Boxes that do not overhang differ only in their addresses, so their jobs share a task.
  struct Shared {
    const Program::Moving* moving;
    int orientation;
    std::uint64_t packed;
    Shape strides;
    WrittenMove written;
  };

  void write_steps(const Program& program, const Job& job, const Source* sources, const Spot& target);
  Source stack(const Program& program, const Operand& operand, const Source* sources);
  WrittenMove shared_move(const Program& program, const Job& job, const BoxView& view);
  WrittenMove write_move(const Program& program, const Job& job, const BoxView& view, bool only_blanks);
  void reorder(const Program& program, const Spot& made, const Spot& target);

  Draft& draft_;
  const Kernels& kernels_;
  bool lasting_ = true;  // Whether the program in hand outlives the parcel.
  MoveBuilder moves_;
  ResamplingTask resampling_;
  Shape stack_strides_;
  std::array<Shared, 64> shared_{};
};

}  // namespace fastshard::cuda
