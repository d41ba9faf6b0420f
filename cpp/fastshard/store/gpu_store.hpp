#pragma once

#include "fastshard/store/store.hpp"

namespace fastshard {

// For arrays in memory, of which some lie on a GPU. It serves the host, so each view of those is a copy.
class GpuStore : public Store {
 public:
  BoxView view(const Box& box, Loan& loan) const override;
  StoreCosts costs(const Region& region, const AccessPattern& /*pattern*/) const override {
    return {.sample_bytes = region.bytes, .copies = true};
  }
};

}  // namespace fastshard
