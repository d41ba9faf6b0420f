#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace fastshard {

// Whether this CPU multiplies without carries. Without that, zlib's crc32 is the faster one.
bool has_fast_crc32();

// The same value as zlib's crc32, which at about 1 GB/s would be slower than the disks that it checks.
std::uint32_t crc32_of(std::span<const std::byte> data, std::uint32_t crc);

}  // namespace fastshard
