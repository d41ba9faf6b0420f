#include "fastshard/codec/decoders.hpp"

namespace fastshard::codec {
namespace {

// A whole word is loaded, which reaches into the next integer, so the last one is loaded apart.
template <class Word>
std::int64_t pad_integers(Bytes in, Room out, std::size_t size, bool big_endian) {
  const std::size_t count = in.size() / size;
  if (in.size() % size != 0 || count > out.size() / sizeof(Word)) damaged("PCM");
  const std::size_t spare = 8 * (sizeof(Word) - size);
  const Word kept = ~Word{0} >> spare;
  const std::size_t shift = big_endian ? 0 : spare;
  for (std::size_t i = 0; i < count; ++i) {
    Word word = 0;
    if (i + 1 < count) {
      word = little_endian<Word>(&in[i * size]);
    } else {
      std::memcpy(&word, &in[i * size], size);
    }
    word = (word & kept) << shift;
    std::memcpy(&out[i * sizeof word], &word, sizeof word);
  }
  return static_cast<std::int64_t>(count * sizeof(Word));
}

}  // namespace

std::int64_t add_lower_bytes(Bytes in, Room out, std::int64_t stored_size, bool big_endian) {
  if (stored_size == 3) return pad_integers<std::uint32_t>(in, out, 3, big_endian);
  if (stored_size < 5 || stored_size > 7) damaged("PCM");
  return pad_integers<std::uint64_t>(in, out, stored_size, big_endian);
}

}  // namespace fastshard::codec
