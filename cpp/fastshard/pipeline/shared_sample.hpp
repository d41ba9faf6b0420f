#pragma once

#include "fastshard/pipeline/pipeline.hpp"

namespace fastshard {

inline BytesRead operator+(const BytesRead& one, const BytesRead& other) {
  return {one.read + other.read, one.needed + other.needed, one.staged || other.staged};
}

// One attempt at a sample that threads make in portions. They first copy its chunked boxes together.
class SharedSample {
 public:
  // Thread-safe. Once a portion has thrown, the others may leave theirs unmade.
  BytesRead assemble(Pipeline& pipeline, Assembly assembly, Lease& lease);

 private:
  Crew crew_;
  std::mutex mutex_;
  Buffer memory_;
  std::vector<chunks::SharedCopy> copies_;
};

}  // namespace fastshard
