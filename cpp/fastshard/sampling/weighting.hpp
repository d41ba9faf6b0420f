#pragma once

#include <memory>

#include "fastshard/sampling/drawing.hpp"
#include "fastshard/sampling/shares.hpp"

namespace fastshard {

// Which sample stands at each place of an epoch in which each comes its share of times. Neighbouring places
// hold neighbouring samples. Saved states depend on this, so it may never change.
class Weighting {
 public:
  Weighting(std::shared_ptr<const Shares> shares, std::int64_t length, const Drawing& drawing);

  std::int64_t sample_at(std::int64_t place, std::int64_t epoch) const;

 private:
  std::shared_ptr<const Shares> shares_;
  std::int64_t length_;
  std::uint64_t seed_;
  std::int64_t scrambled_;  // How many neighbours change places on the line of shares. A power of two.
};

}  // namespace fastshard
