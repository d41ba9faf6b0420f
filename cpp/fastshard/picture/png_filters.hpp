// A row of a PNG holds each byte's difference from a guess, made from the pixels to its left and above.
#pragma once

#include <cstddef>
#include <cstdint>

namespace fastshard::picture {

enum class RowFilter : std::uint8_t { none, left, above, average, paeth };

// This much after a row, and after the one above, may be read.
inline constexpr std::int64_t row_slack = 8;

// Restores the first pixels of a row, in place. A pixel has 1, 2, 3, 4, 6 or 8 bytes.
void unfilter(RowFilter filter, std::byte* row, const std::byte* above, std::int64_t pixels, int pixel_bytes);

}  // namespace fastshard::picture
