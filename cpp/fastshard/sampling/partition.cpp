#include "fastshard/sampling/partition.hpp"

#include <algorithm>

#include "fastshard/base/errors.hpp"

namespace fastshard {

Partition::Partition(std::int64_t samples, const Batching& batching, bool even_out)
    : samples_(samples), batching_(batching) {
  if (batching.world_size < 1 || batching.world_size > (1 << 22) || batching.batch_size < 1 ||
      batching.batch_size > (std::int64_t{1} << 40)) {
    refuse("world_size must be in [1, 2^22] and batch_size in [1, 2^40], got ", batching.world_size, " and ",
           batching.batch_size);
  }
  const std::int64_t global = batching.world_size * batching.batch_size;
  steps_ = batching.tail == Tail::drop ? samples / global : (samples + global - 1) / global;
  if (steps_ > 0) last_global_ = std::min(global, samples - (steps_ - 1) * global);
  evened_ = even_out && batching.tail == Tail::exact && steps_ > 1 && batching.batch_size > 1 &&
            last_global_ < 2 * batching.world_size;
}

std::int64_t Partition::in_last_step(std::int64_t rank) const {
  // Padding comes last in the global batch, where frameworks that gather results cut it off.
  if (batching_.tail == Tail::pad) {
    return std::clamp<std::int64_t>(last_global_ - rank * batching_.batch_size, 0, batching_.batch_size);
  }
  return last_global_ / batching_.world_size + (rank < last_global_ % batching_.world_size ? 1 : 0);
}

std::int64_t Partition::used(std::int64_t rank, std::int64_t steps) const {
  const std::int64_t batch = batching_.batch_size;
  if (steps == 0) return 0;
  if (steps == steps_) return (steps - 1) * batch + in_last_step(rank);
  if (evened_ && steps == steps_ - 1) return (steps - 1) * batch + (batch + in_last_step(rank) + 1) / 2;
  return steps * batch;
}

std::int64_t Partition::used_below(std::int64_t rank, std::int64_t steps) const {
  const std::int64_t batch = batching_.batch_size;
  if (steps == steps_ && steps > 0 && batching_.tail == Tail::pad) {
    return rank * (steps - 1) * batch + std::min(last_global_, rank * batch);
  }
  const std::int64_t longer = std::min(rank, last_global_ % batching_.world_size);
  return longer * used(0, steps) + (rank - longer) * used(batching_.world_size - 1, steps);
}

std::int64_t Partition::delivered(std::int64_t rank, std::int64_t steps) const {
  if (batching_.tail == Tail::pad) return steps * batching_.batch_size;
  if (steps < steps_ || steps == 0) return used(rank, steps);
  return std::max(used(rank, steps), used(rank, steps - 1) + 1);
}

std::int64_t Partition::step_at(std::int64_t rank, std::int64_t position) const {
  return position >= used(rank, steps_ - 1) ? steps_ - 1 : position / batching_.batch_size;
}

std::int64_t Partition::repeated() const {
  if (steps_ == 0) return 0;
  if (batching_.tail == Tail::pad) return batching_.world_size * batching_.batch_size - last_global_;
  return evened_ ? 0 : std::max<std::int64_t>(0, batching_.world_size - last_global_);
}

}  // namespace fastshard
