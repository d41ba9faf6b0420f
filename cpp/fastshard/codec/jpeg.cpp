// Through the libjpeg interface of libjpeg-turbo, whose defaults are Pillow's.
#include "fastshard/codec/jpeg.hpp"

#include "fastshard/codec/decoders.hpp"
#include "fastshard/codec/foreign.hpp"
#include "fastshard/codec/huffman_scan.hpp"

#ifdef FASTSHARD_HAS_JPEG
#include <algorithm>
#include <array>
#include <charconv>
#include <csetjmp>
#include <cstdio>
#include <utility>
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

// Stands in for the library's Huffman decoder, for one picture.
class QuickScan {
 public:
  // Small files do not pay for the tables.
  static bool suits(jpeg_decompress_struct& state) {
    return LIBJPEG_TURBO_VERSION_NUMBER < 4'000'000 && state.arith_code == FALSE &&
           state.restart_interval == 0 && jpeg_has_multiple_scans(&state) == FALSE &&
           state.src->bytes_in_buffer >= 2048;
  }

  // Call it once decompression has started, and the columns from `left` on are cropped.
  void take_over(jpeg_decompress_struct& state, std::int64_t left) {
    std::vector<HuffmanScan::Block> blocks;
    for (const int component : std::span(state.MCU_membership, state.blocks_in_MCU)) {
      const jpeg_component_info& own = *state.cur_comp_info[component];
      blocks.push_back({component, own.dc_tbl_no, own.ac_tbl_no});
      scan_.set_code(false, own.dc_tbl_no, code_of(*state.dc_huff_tbl_ptrs[own.dc_tbl_no]));
      scan_.set_code(true, own.ac_tbl_no, code_of(*state.ac_huff_tbl_ptrs[own.ac_tbl_no]));
    }
    scan_bytes_ =
        scan_.start(std::as_bytes(std::span(state.src->next_input_byte, state.src->bytes_in_buffer)), blocks);
    const std::int64_t width =
        (state.comps_in_scan > 1 ? state.max_h_samp_factor : 1) * DCTSIZE / state.scale_denom;
    first_column_ = left / width;
    last_column_ = (left + state.output_width - 1) / width;
    column_ = 0;
    rows_left_ = state.MCU_rows_in_scan;
    reinterpret_cast<EntropyDecoder*>(state.entropy)->decode_mcu = decode_mcu;
  }
  void trim() { scan_.trim(); }

  static QuickScan& own() {
    thread_local const auto each = std::make_unique<QuickScan>();
    return *each;
  }

 private:
  // The start of jpeg_entropy_decoder, unchanged since libjpeg 6. Its header is not installed.
  struct EntropyDecoder {
    void (*start_pass)(j_decompress_ptr);
    boolean (*decode_mcu)(j_decompress_ptr, JBLOCKROW*);
  };

  static HuffmanScan::Code code_of(const JHUFF_TBL& table) {
    HuffmanScan::Code code;
    std::copy_n(table.bits + 1, code.counts.size(), code.counts.begin());
    std::ranges::copy(table.huffval, code.symbols.begin());
    return code;
  }

  // `blocks` is null in rows that are skipped.
  static boolean decode_mcu(j_decompress_ptr state, JBLOCKROW* blocks) {
    QuickScan& self = own();
    const bool is_shown =
        blocks != nullptr && self.column_ >= self.first_column_ && self.column_ <= self.last_column_;
    bool clean = is_shown ? self.scan_.decode(blocks) : self.scan_.skip();
    if (++self.column_ == state->MCUs_per_row) {
      self.column_ = 0;
      if (--self.rows_left_ == 0) {
        clean = clean && self.scan_.is_used_up();
        state->src->next_input_byte += self.scan_bytes_;
        state->src->bytes_in_buffer -= self.scan_bytes_;
      }
    }
    if (!clean) ERREXIT(state, JWRN_HUFF_BAD_CODE);
    return TRUE;
  }

  HuffmanScan scan_;
  std::size_t scan_bytes_ = 0;
  std::int64_t first_column_ = 0;  // These count MCUs.
  std::int64_t last_column_ = 0;
  std::int64_t column_ = 0;
  std::int64_t rows_left_ = 0;
};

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

// Sets `quick` to whether it has used a QuickScan, if that is allowed.
JpegPixels decode_part(Bytes file, const JpegPart& part,
                       const std::function<std::byte*(std::int64_t)>& allocate, bool& quick) {
  const bool may_be_quick = std::exchange(quick, false);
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
  const bool skips = can_skip(state);
  if (skips) jpeg.guarded([&] { first_column = crop_columns(state, part); });
  quick = may_be_quick && QuickScan::suits(state);
  if (quick) QuickScan::own().take_over(state, first_column);
  if (skips) jpeg.guarded([&] { jpeg_skip_scanlines(&state, part.top); });
  // The library writes aligned rows past the caches, and they are about to be read. So none is aligned.
  const int channels = state.output_components;
  const std::int64_t stride = (std::int64_t{state.output_width} * channels + 15) / 16 * 16;
  std::byte* rows = allocate(part.height * stride + 8);
  if (reinterpret_cast<std::uintptr_t>(rows) % 16 == 0) rows += 8;
  jpeg.read_rows(part.top, rows, 0);
  jpeg.read_rows(part.top + part.height, rows, stride);
  return {rows + (part.left - first_column) * channels, stride, channels};
}

}  // namespace

std::string_view jpeg_library() { return "libjpeg-turbo " FASTSHARD_TEXT_OF(LIBJPEG_TURBO_VERSION); }

JpegPixels decode_jpeg(Bytes file, const JpegPart& part,
                       const std::function<std::byte*(std::int64_t bytes)>& allocate) {
  require_whole_jpeg(file);
  bool quick = true;
  try {
    const JpegPixels pixels = decode_part(file, part, allocate, quick);
    if (quick) QuickScan::own().trim();
    return pixels;
  } catch (const FormatError&) {
    if (!std::exchange(quick, false)) throw;
    return decode_part(file, part, allocate, quick);
  }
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
