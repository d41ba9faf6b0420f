// The small compression schemes that no library offers alone: LZF, and TIFF's LZW and PackBits.
#include <algorithm>
#include <array>

#include "fastshard/codec/decoders.hpp"

namespace fastshard::codec {
namespace {

constexpr std::int64_t word = 16;

// Repeats earlier output, which may run into the new. With room to spare it copies whole words.
inline void repeat(const std::byte* from, std::byte* to, std::int64_t size, std::int64_t room) {
  if (to - from >= size && size + word <= room) {
    for (std::int64_t i = 0; i < size; i += word) std::memmove(to + i, from + i, word);
  } else {
    for (std::int64_t i = 0; i < size; ++i) to[i] = from[i];
  }
}

class CodeReader {
 public:
  explicit CodeReader(Bytes in) : in_(in) {}

  // Most significant bit first. Negative at the end.
  int next(int width) {
    const std::size_t at = bit_ / 8;
    std::uint32_t bits = 0;
    if (at + 4 <= in_.size()) {
      bits = little_endian<std::uint32_t>(&in_[at]);
    } else if (bit_ + width <= 8 * in_.size()) {
      std::memcpy(&bits, &in_[at], in_.size() - at);
    } else {
      return -1;
    }
    bits = __builtin_bswap32(bits) << (bit_ % 8);
    bit_ += width;
    return static_cast<int>(bits >> (32 - width));
  }

 private:
  Bytes in_;
  std::size_t bit_ = 0;
};

}  // namespace

std::int64_t unlzf(Bytes in, Room out) {
  const auto next = [&] { return std::to_integer<std::int64_t>(take(in, 1, "LZF")[0]); };
  std::int64_t done = 0;
  while (!in.empty()) {
    const std::int64_t control = next();
    const std::int64_t room = std::ssize(out) - done;
    if (control < 32) {
      if (control >= room) damaged("LZF");
      const bool spare = in.size() >= 32 && room >= 32;
      const Bytes literals = take(in, control + 1, "LZF");
      spare ? std::memcpy(&out[done], literals.data(), 32)
            : std::memcpy(&out[done], literals.data(), control + 1);
      done += control + 1;
      continue;
    }
    const std::int64_t size = 2 + (control >> 5) + (control >> 5 == 7 ? next() : 0);
    const std::int64_t distance = ((control & 31) << 8) + next() + 1;
    if (distance > done || size > room) damaged("LZF");
    repeat(&out[done - distance], &out[done], size, room);
    done += size;
  }
  return done;
}

// Each new code means the string of the previous one and a byte more, which is where that was written.
// So the table holds only where each code's output began. As in libtiff, a full `out` ends the data.
std::int64_t unlzw(Bytes in, Room out) {
  constexpr int clear = 256;
  constexpr int end = 257;
  constexpr int first = 258;
  constexpr int limit = 4096;
  std::array<std::int64_t, limit + 2> starts;
  if (in.size() > 1 && in[0] == std::byte{0} && (in[1] & std::byte{1}) != std::byte{0})
    throw FormatError("it has the LZW of before TIFF 6, which is not read, and which tiffcp converts");
  CodeReader codes(in);
  if (codes.next(9) != clear) damaged("LZW");
  const std::int64_t room = std::ssize(out);
  std::int64_t done = 0;
  int width = 9;
  for (int fresh = first; done < room;) {
    const int code = codes.next(width);
    starts[fresh] = done;
    if (code >= first) {
      if (code >= fresh) damaged("LZW");
      const std::int64_t size = std::min(starts[code + 1] - starts[code] + 1, room - done);
      repeat(&out[starts[code]], &out[done], size, room - done);
      done += size;
    } else if (code == clear) {
      fresh = first;
      width = 9;
      continue;
    } else if (code == end || code < 0) {
      break;
    } else {
      out[done++] = static_cast<std::byte>(code);
    }
    fresh += static_cast<int>(fresh <= limit);
    width += static_cast<int>(fresh == 1 << width && width < 12);
  }
  return done;
}

std::int64_t unpackbits(Bytes in, Room out) {
  std::int64_t done = 0;
  while (!in.empty() && done < std::ssize(out)) {
    const int control = std::to_integer<int>(take(in, 1, "PackBits")[0]);
    if (control == 128) continue;
    const std::int64_t size = control < 128 ? control + 1 : 257 - control;
    if (size > std::ssize(out) - done) damaged("PackBits");
    if (control < 128) {
      std::copy_n(take(in, size, "PackBits").data(), size, &out[done]);
    } else {
      std::fill_n(&out[done], size, take(in, 1, "PackBits")[0]);
    }
    done += size;
  }
  return done;
}

}  // namespace fastshard::codec
