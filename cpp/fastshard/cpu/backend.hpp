#pragma once

#include "fastshard/cpu/program.hpp"

namespace fastshard {

// It declines nothing.
class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const Kernels& kernels) : kernels_(kernels) {}

  const Kernels& kernels() const { return kernels_; }
  // Null unless the program is its own.
  const CpuProgram* own(const Program* program) const {
    return program != nullptr && &program->backend == this ? static_cast<const CpuProgram*>(program)
                                                           : nullptr;
  }

  std::unique_ptr<const Program> compile(const Recipe& recipe, const Program* earlier) const override {
    return std::make_unique<CpuProgram>(*this, recipe, kernels_, own(earlier));
  }
  void run(const Jobs& jobs, Lease& lease) const override;

 private:
  const Kernels& kernels_;
};

}  // namespace fastshard
