// Through the libjpeg interface of libjpeg-turbo, whose defaults are Pillow's.
#include "fastshard/codec/jpeg.hpp"

#include "fastshard/codec/decoders.hpp"
#include "fastshard/codec/foreign.hpp"

#ifdef FASTSHARD_HAS_JPEG
#include <algorithm>
#include <array>
#include <charconv>
#include <csetjmp>
#include <cstdio>
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#define FASTSHARD_QUOTE(text) #text
#define FASTSHARD_TEXT_OF(macro) FASTSHARD_QUOTE(macro)

namespace fastshard::codec {
namespace {

// For one picture. It takes a microsecond to make, and a used one would lend its tables to a file that
// lacks some.
class Decompressor {
 public:
  Decompressor() {
    state.err = jpeg_std_error(&errors_);
    state.client_data = &escape_;
    errors_.error_exit = escape;
    errors_.emit_message = [](j_common_ptr common, int level) {
      if (level < 0 && !is_harmless(*reinterpret_cast<j_decompress_ptr>(common))) escape(common);
    };
    guarded([&] { jpeg_create_decompress(&state); });
    state.mem->max_memory_to_use = max_jpeg_memory;
  }
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;
  ~Decompressor() { jpeg_destroy_decompress(&state); }

  // The library leaves `calls` by a jump, so they must hold nothing that has a destructor.
  template <class Calls>
  [[gnu::noinline]] void guarded(const Calls& calls) {
    if (setjmp(escape_) != 0) fail();
    calls();
  }

  void read_header(Bytes bytes, bool of_picture) {
    guarded([&] {
      jpeg_mem_src(&state, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
      jpeg_read_header(&state, of_picture ? TRUE : FALSE);
    });
  }

  // Reads on to row `end`. With a stride of 0 the rows overwrite each other.
  void read_rows(std::int64_t end, std::byte* out, std::int64_t stride) {
    guarded([&] {
      const std::int64_t first = state.output_scanline;
      for (std::int64_t row = first; row < end; row = state.output_scanline) {
        std::array<JSAMPROW, 4> rows{};
        const std::int64_t count = std::min(std::ssize(rows), end - row);
        for (std::int64_t i = 0; i < count; ++i)
          rows[i] = reinterpret_cast<JSAMPROW>(out + (row - first + i) * stride);
        jpeg_read_scanlines(&state, rows.data(), count);
      }
      if (state.output_scanline == state.output_height) jpeg_finish_decompress(&state);
    });
  }

  jpeg_decompress_struct state{};

 private:
  // Cameras leave padding and a few stray bytes before a marker. But if much that is not padding is left
  // over, damage has put the decoder out of step, and it came to the last block too early. Before a restart
  // marker, any is too much.
  static bool left_a_scan_unread(const jpeg_decompress_struct& state) {
    const int marker = state.err->msg_parm.i[1];
    if (marker >= JPEG_RST0 && marker < JPEG_RST0 + 8) return true;
    constexpr int most_stray_bytes = 256;
    const JOCTET* end = state.src->next_input_byte;
    int changes = 0;
    for (const JOCTET* at = end - state.err->msg_parm.i[0] + 1; at < end; ++at)
      changes += static_cast<int>(at[0] != at[-1]);
    return changes > most_stray_bytes;
  }

  // After any other warning the library makes pixels up.
  static bool is_harmless(const jpeg_decompress_struct& state) {
    const int warning = state.err->msg_code;
    if (warning == JWRN_EXTRANEOUS_DATA) return state.input_scan_number == 0 || !left_a_scan_unread(state);
    return warning == JWRN_JFIF_MAJOR || warning == JWRN_ADOBE_XFORM || warning == JWRN_NOT_SEQUENTIAL ||
           warning == JWRN_BOGUS_ICC;
  }

  [[noreturn]] static void escape(j_common_ptr common) {
    std::longjmp(*static_cast<std::jmp_buf*>(common->client_data), 1);
  }

  [[noreturn]] void fail() {
    if (errors_.msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();
    if (errors_.msg_code == JERR_NO_BACKING_STORE) {
      throw FormatError(concat("it is a progressive JPEG that needs more than the limit of ",
                               format_bytes(max_jpeg_memory), " to decode"));
    }
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&state), message.data());
    throw FormatError(concat("its JPEG data is damaged or of an unknown kind (", message.data(), ')'));
  }

  jpeg_error_mgr errors_{};
  std::jmp_buf escape_{};
};

// Whether the library's skipping and cropping give the values of the whole. Before 3.0.1 they fail for rare
// sampling factors. And where a progressive file leaves detail out, blocks are smoothed with their
// neighbours.
bool can_skip(const jpeg_decompress_struct& state) {
  if (state.max_v_samp_factor > 2 || state.max_h_samp_factor * state.max_v_samp_factor > 4) return false;
  for (int component = 0; state.coef_bits != nullptr && component < state.num_components; ++component) {
    const int* lacking = state.coef_bits[component];
    if (std::any_of(lacking, lacking + 10, [](int bits) { return bits != 0; })) return false;
  }
  return true;
}

// Returns the first column that will be decoded.
std::int64_t crop_columns(jpeg_decompress_struct& state, const JpegPart& part) {
  // Halved colours are interpolated, except at a crop's edges and in a crop of a few pixels.
  const std::int64_t margin = state.max_h_samp_factor == 1 ? 0 : (part.width < 16 ? 16 : 1);
  auto left = static_cast<JDIMENSION>(std::max<std::int64_t>(part.left - margin, 0));
  JDIMENSION width = std::min<std::int64_t>(part.left + part.width + margin, state.output_width) - left;
  jpeg_crop_scanline(&state, &left, &width);
  return left;
}

std::string from_hex(std::string_view text) {
  std::string bytes(text.size() / 2, '\0');
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    std::uint8_t value = 0;
    std::from_chars(&text[2 * i], &text[2 * i] + 2, value, 16);
    bytes[i] = static_cast<char>(value);
  }
  return bytes;
}

}  // namespace

std::string_view jpeg_library() { return "libjpeg-turbo " FASTSHARD_TEXT_OF(LIBJPEG_TURBO_VERSION); }

JpegPixels decode_jpeg(Bytes file, const JpegPart& part,
                       const std::function<std::byte*(std::int64_t bytes)>& allocate) {
  require_whole_jpeg(file);
  Decompressor jpeg;
  jpeg_decompress_struct& state = jpeg.state;
  jpeg.read_header(file, true);
  if (state.image_height != part.whole_height || state.image_width != part.whole_width) damaged("JPEG");
  if (state.num_components == 1 && part.grey_as_rgb) state.out_color_space = JCS_RGB;
  state.scale_num = 1;
  state.scale_denom = part.reduction;
  jpeg.guarded([&] { jpeg_start_decompress(&state); });
  if (part.top + part.height > state.output_height || part.left + part.width > state.output_width ||
      state.output_components == 2 || state.output_components > 4)
    damaged("JPEG");
  const auto had_no_scan = [](const jpeg_component_info& each) { return each.quant_table == nullptr; };
  if (std::any_of(state.comp_info, state.comp_info + state.num_components, had_no_scan)) damaged("JPEG");

  std::int64_t first_column = 0;
  if (can_skip(state)) {
    jpeg.guarded([&] {
      first_column = crop_columns(state, part);
      jpeg_skip_scanlines(&state, part.top);
    });
  }
  // The library writes aligned rows past the caches, and they are about to be read. So none is aligned.
  const int channels = state.output_components;
  const std::int64_t stride = (std::int64_t{state.output_width} * channels + 15) / 16 * 16;
  std::byte* rows = allocate(part.height * stride + 8);
  if (reinterpret_cast<std::uintptr_t>(rows) % 16 == 0) rows += 8;
  jpeg.read_rows(part.top, rows, 0);
  jpeg.read_rows(part.top + part.height, rows, stride);
  return {rows + (part.left - first_column) * channels, stride, channels};
}

std::int64_t unjpeg(const Filter& filter, Bytes in, Room out) {
  require_whole_jpeg(in);
  Decompressor jpeg;
  jpeg_decompress_struct& state = jpeg.state;
  const std::string_view settings = filter.settings;
  const std::size_t space = std::min(settings.find(' '), settings.size());
  const std::string tables = from_hex(settings.substr(std::min(space + 1, settings.size())));
  if (!tables.empty()) jpeg.read_header(std::as_bytes(std::span(tables)), false);
  jpeg.read_header(in, true);
  const std::int64_t stride = std::int64_t{state.image_width} * state.num_components;
  if (stride != filter.length || state.num_components != filter.distance ||
      stride * state.image_height > std::ssize(out))
    throw FormatError("its JPEG data has another shape than the file says");
  // The TIFF tags name the colours, not the stream, except that JFIF is always YCbCr.
  const std::string_view colours = settings.substr(0, space);
  const bool converts =
      state.num_components == 3 && (colours == "ycbcr" || (colours == "rgb" && state.saw_JFIF_marker != 0));
  state.jpeg_color_space = converts ? JCS_YCbCr : JCS_UNKNOWN;
  state.out_color_space = converts ? JCS_RGB : JCS_UNKNOWN;
  jpeg.guarded([&] { jpeg_start_decompress(&state); });
  const std::int64_t height = state.output_height;
  jpeg.read_rows(height, out.data(), stride);
  return height * stride;
}

}  // namespace fastshard::codec

#else

namespace fastshard::codec {

std::string_view jpeg_library() { return ""; }

JpegPixels decode_jpeg(Bytes, const JpegPart&, const std::function<std::byte*(std::int64_t)>&) {
  damaged("JPEG");
}

std::int64_t unjpeg(const Filter& filter, Bytes in, Room out) {
  require_whole_jpeg(in);
  return unforeign({"jpeg", concat(filter.length, ' ', filter.distance, ' ', filter.settings), in}, out);
}

}  // namespace fastshard::codec

#endif
