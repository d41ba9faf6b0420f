#pragma once

#include <cstddef>
#include <span>

#include "fastshard/format/array_info.hpp"

namespace fastshard {

std::uint32_t zip_crc(std::string_view bytes);

// Fills `out` with the start of a deflated member, and checks the CRC if that is all of it.
// Throws FormatError.
void inflate_member(const ReadBytes& read, const Deflated& member, std::span<char> out);

}  // namespace fastshard
