#pragma once

#include "fastshard/chunks/chunk_walk.hpp"

namespace fastshard::chunks {

// A box's stored elements of `type`, dense and in this machine's byte order, to their values.
void unpack(const Packing& packing, DType type, std::span<const Selection> box, const std::byte* from,
            std::byte* to, Portion portion = {});

}  // namespace fastshard::chunks
