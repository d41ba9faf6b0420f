#include "fastshard/cuda/draft.hpp"

namespace fastshard::cuda {

Address Spot::checked(std::int64_t first, std::int64_t end) const {
  if (first < -before || end > after) {
    throw std::logic_error(concat(
        "A task for the GPU would reach from byte ", before + first, " to ", before + end, " of ",
        before + after, ". This is a fault in fastshard: please report it, and leave device_memory out."));
  }
  return at;
}

Spot Draft::allocate(std::int64_t bytes) { return {parcel_.allocate(bytes), bytes}; }

Address Draft::place(const Ops& ops, bool lasting) {
  if (ops.count == 0) return 0;
  if (lasting) {
    if (last_placed_.first != &ops) last_placed_ = {&ops, parcel_.place(ops)};
    return last_placed_.second;
  }
  const Address address = allocate(ops.bytes()).at;
  std::memcpy(parcel_.at(address), ops.words.data(), ops.bytes());
  return address;
}

}  // namespace fastshard::cuda
