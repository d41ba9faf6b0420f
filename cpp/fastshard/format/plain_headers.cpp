#include "fastshard/format/plain_headers.hpp"

#include <algorithm>
#include <bit>

namespace fastshard {
namespace {

[[noreturn]] void damaged_wav() {
  throw FormatError("its WAV header is damaged or cut short. Copy the file again");
}

[[noreturn]] void wrong_size(std::string_view format, std::int64_t listed, std::string_view what,
                             std::int64_t bytes) {
  throw FormatError(concat("it is truncated or damaged: its ", format, " header lists ", listed, ' ', what,
                           ", and ", bytes, " bytes follow. Copy the file again"));
}

std::int64_t number(std::string_view bytes, std::size_t at, std::size_t size, bool big_endian = false) {
  if (at + size > bytes.size()) damaged_wav();
  std::uint64_t value = 0;
  for (std::size_t i = 0; i < size; ++i)
    value = value << 8 | static_cast<unsigned char>(bytes[at + (big_endian ? i : size - 1 - i)]);
  return static_cast<std::int64_t>(value);
}

ArrayInfo run_of(DType type, Shape shape, std::int64_t offset) {
  ArrayInfo info;
  info.dtype = type;
  info.item_size = size_of(type);
  info.strides = dense_strides(shape, info.item_size);
  info.shape = std::move(shape);
  info.offset = offset;
  return info;
}

Wav wav_samples(std::string_view format, bool big_endian, std::int64_t offset, std::int64_t bytes) {
  constexpr std::int64_t integers = 1;
  constexpr std::int64_t floats = 3;
  constexpr std::int64_t extensible = 0xFFFE;
  std::int64_t encoding = number(format, 0, 2, big_endian);
  if (encoding == extensible) encoding = number(format, 24, 4, big_endian);
  if (encoding != integers && encoding != floats) {
    throw FormatError(
        concat("it is a WAV file with compressed samples (encoding ", encoding,
               "). Convert it, as with `ffmpeg -i IN -c:a pcm_s16le OUT`, or decode its bytes in "
               "map, with raw_dtype='uint8' and sample_axis=None"));
  }
  const std::int64_t channels = number(format, 2, 2, big_endian);
  const std::int64_t frame = number(format, 12, 2, big_endian);
  const std::int64_t each = (number(format, 14, 2, big_endian) + 7) / 8;
  // Where a frame has room to spare, writers disagree on which bytes count.
  if (frame == 0 || frame != channels * each) damaged_wav();
  if (encoding == floats && each != 4 && each != 8) damaged_wav();
  const std::string_view family = encoding == floats ? "float" : each == 1 ? "uint" : "int";
  const std::optional<DType> type =
      dtype_named(concat(family, 8 * std::bit_ceil(static_cast<std::uint64_t>(each))));
  if (!type) damaged_wav();
  return {*type, each, big_endian, channels, number(format, 4, 4, big_endian), bytes / frame, offset};
}

// A chunk of an odd length is followed by one more byte, which some writers forget.
std::int64_t next_chunk(const ReadBytes& read, std::int64_t end, bool is_odd) {
  if (!is_odd) return end;
  const std::string name = read(end, 4);
  return name == "data" || name == "fmt " || name == "LIST" ? end : end + 1;
}

// A writer to a pipe cannot know the length. It states one of these, perhaps less its header or rounded down
// to whole frames.
bool is_placeholder(std::int64_t length, std::int64_t frame_bytes) {
  constexpr std::int64_t longest_header = 128;
  constexpr std::int64_t usual[] = {0x7FFF0000, 0x7FFFF000, 0x7FFFFF00, 0x80000000, 0xFFFFFFFF};
  return std::ranges::any_of(usual, [&](std::int64_t each) {
    return length <= each && each - length < longest_header + frame_bytes;
  });
}

}  // namespace

// 256 int32: a magic number, a version and the count of tokens. Forks put uint32 under either number.
std::optional<ArrayInfo> parse_llmc(const ReadBytes& read, std::int64_t size) {
  constexpr std::int64_t header_bytes = 1024;
  constexpr std::int64_t of_gpt2 = 20240520;
  constexpr std::int64_t of_llama3 = 20240801;
  const std::string header = read(0, header_bytes);
  if (std::ssize(header) < header_bytes) return std::nullopt;
  const std::int64_t magic = number(header, 0, 4);
  if ((magic != of_gpt2 && magic != of_llama3) || header.find_first_not_of('\0', 128) != std::string::npos)
    return std::nullopt;
  const std::int64_t count = number(header, 8, 4);
  const std::int64_t bytes = size - header_bytes;
  if (magic == of_gpt2 && bytes == 2 * count) return run_of(DType::uint16, {count}, header_bytes);
  if (bytes != 4 * count) wrong_size("llm.c", count, "tokens", bytes);
  return run_of(DType::uint32, {count}, header_bytes);
}

std::optional<Wav> parse_wav(const ReadBytes& read, std::int64_t size) {
  constexpr int max_chunks = 1000;
  constexpr std::int64_t unknown = 0xFFFFFFFF;
  const std::string start = read(0, 12);
  const bool big_endian = start.starts_with("RIFX");
  const bool known = big_endian || start.starts_with("RIFF") || start.starts_with("RF64");
  if (!known || start.size() < 12 || !start.ends_with("WAVE")) return std::nullopt;
  std::string format;
  std::optional<std::int64_t> long_length;
  std::int64_t at = 12;
  for (int chunk = 0; chunk < max_chunks; ++chunk) {
    const std::string head = read(at, 8);
    std::int64_t length = number(head, 4, 4, big_endian);
    at += 8;
    if (head.starts_with("fmt ")) format = read(at, std::min<std::int64_t>(length, 40));
    // Its first number is the whole file's length, which stays 0 in a pipe.
    if (head.starts_with("ds64") && number(read(at, 8), 0, 8) > 0) long_length = number(read(at, 16), 8, 8);
    if (head.starts_with("data")) {
      const bool unfinished = length == 0 && number(start, 4, 4, big_endian) < at;
      if (length == unknown) length = size - at;  // Which may be more than the header can count.
      if (length > size - at && is_placeholder(length, number(format, 12, 2, big_endian))) length = size - at;
      length = long_length.value_or(length);
      if (unfinished) length = size - at;
      if (length < 0 || length > size - at) wrong_size("WAV", length, "bytes", size - at);
      return wav_samples(format, big_endian, at, length);
    }
    at = next_chunk(read, at + length, length % 2 != 0);
  }
  damaged_wav();
}

std::optional<ArrayInfo> parse_plain_header(const ReadBytes& read, std::int64_t size) {
  if (std::optional<ArrayInfo> tokens = parse_llmc(read, size)) return tokens;
  const std::optional<Wav> wav = parse_wav(read, size);
  if (!wav) return std::nullopt;
  if (wav->sample_bytes != size_of(wav->dtype)) {
    throw FormatError(
        concat("it is a WAV file with ", 8 * wav->sample_bytes,
               "-bit samples, which are no bare numbers. Open it without a raw_dtype, and apart "
               "from other formats"));
  }
  ArrayInfo info = run_of(
      wav->dtype, wav->channels == 1 ? Shape{wav->frames} : Shape{wav->frames, wav->channels}, wav->offset);
  info.big_endian = wav->big_endian;
  return info;
}

}  // namespace fastshard
