#include "fastshard/codec/decoders.hpp"
#include "fastshard/codec/jpeg.hpp"

namespace fastshard::codec {

void require_whole_jpeg(Bytes file) {
  constexpr int start_of_picture = 0xD8;
  constexpr int end_of_picture = 0xD9;
  constexpr int start_of_scan = 0xDA;
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(file.data());
  int scans = 0;
  for (std::size_t at = 2; at + 1 < file.size();) {
    const void* found = std::memchr(bytes + at, 0xFF, file.size() - 1 - at);
    if (found == nullptr) break;
    at = static_cast<const std::uint8_t*>(found) - bytes + 1;
    const int marker = bytes[at];
    // An escaped byte, padding or a restart.
    if (marker <= 1 || marker == 0xFF || (marker >= 0xD0 && marker < start_of_picture)) continue;
    if (marker == end_of_picture) return;
    if (marker < 0xC0 || marker == start_of_picture) damaged("JPEG");
    if (marker == start_of_scan && ++scans > max_jpeg_scans)
      throw FormatError(concat("it has more than the limit of ", max_jpeg_scans, " scans"));
    if (at + 2 >= file.size()) break;
    at += 1 + (bytes[at + 1] << 8 | bytes[at + 2]);  // Past the segment, and any thumbnail in it.
  }
  throw FormatError("it is cut short: its JPEG data has no end");
}

}  // namespace fastshard::codec
