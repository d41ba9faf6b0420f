// What the consumer's thread does by itself for a batch that goes to a GPU. Both are rare, and slow.
#pragma once

#include "fastshard/cuda/launcher.hpp"
#include "fastshard/pipeline/batch_maker.hpp"

namespace fastshard {

// Writes its parcel anew. With `on_host`, that has the finished outputs, for which it always has room.
void assemble_again(const Pipeline& pipeline, const Batch& batch, cuda::Parcel& parcel, bool on_host);

// Makes a launched batch on the host too, and throws unless the GPU's has the same bits, but for those of
// NaNs.
void prove(const Pipeline& pipeline, const Batch& batch, const cuda::Parcel& parcel,
           std::span<const std::uint64_t> outputs, const cuda::Launcher& launcher);

}  // namespace fastshard
