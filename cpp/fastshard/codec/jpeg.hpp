// JPEG, for picture files and for the tiles of a TIFF.
#pragma once

#include <functional>

#include "fastshard/codec/filter.hpp"

namespace fastshard::codec {

// A scan of a few bytes can visit every block. Real files have about ten.
inline constexpr int max_jpeg_scans = 500;
// A progressive picture is held whole, at two bytes a value.
inline constexpr std::int64_t max_jpeg_memory = std::int64_t{2} << 30;

// Follows the markers to the picture's own end, at the speed of memchr. What comes after it is ignored.
// Throws FormatError if there is none, or too many scans.
void require_whole_jpeg(Bytes file);

// "libjpeg-turbo" and its version, or empty if this build has none. Then `decode_jpeg` must not be called.
std::string_view jpeg_library();

struct JpegPart {
  std::int64_t whole_height = 0;  // What the file must say.
  std::int64_t whole_width = 0;
  int reduction = 1;
  std::int64_t top = 0;  // These four in the reduced picture.
  std::int64_t left = 0;
  std::int64_t height = 0;
  std::int64_t width = 0;
  bool grey_as_rgb = true;
};

struct JpegPixels {
  std::byte* data = nullptr;
  std::int64_t row_stride = 0;
  int channels = 0;  // Grey, RGB, or CMYK as it is stored.
};

JpegPixels decode_jpeg(Bytes file, const JpegPart& part,
                       const std::function<std::byte*(std::int64_t bytes)>& allocate);

}  // namespace fastshard::codec
