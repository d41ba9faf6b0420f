#include "fastshard/codec/jpeg.hpp"

#include <algorithm>

#include "fastshard/codec/decoders.hpp"
#include "fastshard/picture/colours.hpp"
#include "fastshard/picture/formats.hpp"

namespace fastshard::picture {
namespace {

// Reads a file forwards, a page at a time, without what is skipped.
class Pages {
 public:
  Pages(std::string start, const ReadBytes& read, std::int64_t size)
      : page_(std::move(start)), read_(read), size_(size) {}

  int next() {
    if (at_ - first_ >= std::ssize(page_)) {
      first_ = at_;
      page_ = at_ < size_ ? read_(at_, std::min(size_ - at_, header_bytes)) : "";
      if (page_.empty()) throw FormatError("it is cut short within its JPEG header");
    }
    return static_cast<std::uint8_t>(page_[at_++ - first_]);
  }
  int next_two() {
    const int high = next();
    return high << 8 | next();
  }
  void skip(std::int64_t bytes) { at_ += bytes; }

 private:
  std::string page_;
  const ReadBytes& read_;
  std::int64_t size_;
  std::int64_t first_ = 0;
  std::int64_t at_ = 2;
};

// Goes to the segment that describes the frame, and returns its marker.
int find_frame(Pages& pages) {
  while (true) {
    while (pages.next() != 0xFF) {
    }
    int marker = pages.next();
    while (marker == 0xFF) marker = pages.next();
    if (marker <= 1 || (marker >= 0xD0 && marker <= 0xD7)) continue;
    if (marker < 0xC0 || (marker >= 0xD8 && marker <= 0xDA)) codec::damaged("JPEG");
    const int length = pages.next_two();
    if (marker <= 0xCF && marker != 0xC4 && marker != 0xC8 && marker != 0xCC) return marker;
    pages.skip(std::max(length - 2, 0));
  }
}

// Of 8 x 8 values, in the component that has the most.
std::int64_t count_blocks(Pages& pages, int components, std::int64_t pixels) {
  int widest = 1;
  int tallest = 1;
  int largest = 1;
  for (int i = 0; i < components; ++i) {
    const int factors = pages.next_two() & 0xFF;
    pages.skip(1);
    widest = std::max(widest, factors >> 4);
    tallest = std::max(tallest, factors & 15);
    largest = std::max(largest, (factors >> 4) * (factors & 15));
  }
  return pixels * largest / (64 * widest * tallest);
}

}  // namespace

Header read_jpeg_header(std::string start, const ReadBytes& read, std::int64_t size) {
  Pages pages(std::move(start), read, size);
  const int frame = find_frame(pages);
  const bool lossless = (frame & 3) == 3;  // Only the newest libjpeg-turbo reads it, and never in part.
  const bool arithmetic = (frame & 8) != 0;
  const int bits = pages.next();
  Header header{.format = lossless ? Format::other : Format::jpeg, .channels = 3};
  header.height = pages.next_two();
  header.width = pages.next_two();
  const int components = pages.next();
  if (bits != 8 || (components != 1 && components != 3 && components != 4))
    throw FormatError(concat("a JPEG of ", components, " channels of ", bits, " bits is not read"));
  require_within_limits(header.height, header.width);
  // Huffman codes spend at least a bit on a block. Arithmetic ones have no such floor.
  const std::int64_t most_blocks = arithmetic ? std::max<std::int64_t>(2048 * size, 1 << 20) : 8 * size;
  if (count_blocks(pages, components, header.height * header.width) > most_blocks)
    too_small_for(header, size);
  return header;
}

Pixels decode_jpeg(codec::Bytes file, const Header& header, const Request& request,
                   const Allocate& allocate) {
  if (codec::jpeg_library().empty()) return decode_other(file, header, request, allocate);
  const auto& [top, left, height, width] = request.window;
  const bool grey = request.mode == Mode::grey;
  const codec::JpegPixels found = codec::decode_jpeg(
      file, {header.height, header.width, request.reduction, top, left, height, width, !grey}, allocate);
  for (std::int64_t y = 0; y < height && found.channels != (grey ? 1 : 3); ++y) {
    std::byte* row = found.data + y * found.row_stride;
    if (found.channels == 4) cmyk_to_rgb(row, width);
    convert({.channels = 3}, request.mode, row, width, row);
  }
  return {found.data, found.row_stride};
}

}  // namespace fastshard::picture
