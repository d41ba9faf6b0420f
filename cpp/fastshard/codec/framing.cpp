// What numcodecs and HDF5's plugins wrap around LZ4 and zstd blocks.
#include <algorithm>

#include "fastshard/codec/decoders.hpp"
#include "fastshard/codec/scratch.hpp"

namespace fastshard::codec {
namespace {

std::uint64_t take_big_endian(Bytes& in, int size, std::string_view what) {
  std::uint64_t value = 0;
  for (const std::byte byte : take(in, size, what)) value = value << 8 | std::to_integer<std::uint64_t>(byte);
  return value;
}

}  // namespace

std::int64_t unlz4_sized(Bytes in, Room out) {
  const std::int64_t size = little_endian<std::uint32_t>(take(in, 4, "LZ4").data());
  if (unlz4(in, out) != size) damaged("LZ4");
  return size;
}

std::int64_t unlz4_blocks(Bytes in, Room out) {
  const std::uint64_t total = take_big_endian(in, 8, "LZ4");
  const std::uint64_t block = take_big_endian(in, 4, "LZ4");
  if (total > out.size() || block == 0) damaged("LZ4");
  for (std::uint64_t done = 0; done < total; done += block) {
    const Room room = out.subspan(done, std::min(block, total - done));
    const Bytes stored = take(in, take_big_endian(in, 4, "LZ4"), "LZ4");
    if (stored.size() == room.size()) {  // It did not shrink.
      std::copy(stored.begin(), stored.end(), room.data());
    } else if (unlz4(stored, room) != std::ssize(room)) {
      damaged("LZ4");
    }
  }
  return static_cast<std::int64_t>(total);
}

std::int64_t unbitshuffle(const Filter& filter, Bytes in, Room out) {
  constexpr std::string_view what = "bitshuffle";
  const bool compressed = filter.codec != Codec::bitshuffle;
  const std::uint64_t item = filter.item_size;
  const std::uint64_t total = compressed ? take_big_endian(in, 8, what) : in.size();
  std::uint64_t block = compressed ? take_big_endian(in, 4, what) / item : filter.length;
  if (block == 0) block = std::max<std::uint64_t>(8192 / item / 8 * 8, 128);
  if (total > out.size() || total % item != 0 || block % 8 != 0) damaged(what);
  const std::uint64_t shuffled = total / item / 8 * 8 * item;  // Up to seven items follow as they are.
  thread_local Scratch scratch;
  for (std::uint64_t done = 0; done < shuffled; done += block * item) {
    const std::uint64_t size = std::min(block * item, shuffled - done);
    Bytes bits = take(in, compressed ? take_big_endian(in, 4, what) : size, what);
    if (compressed) {
      const Room room = scratch.get(size);
      const std::int64_t found =
          filter.codec == Codec::bitshuffle_lz4 ? unlz4(bits, room) : unzstd(bits, room);
      if (found != std::ssize(room)) damaged(what);
      bits = room;
    }
    unshuffle_bits(bits, out.data() + done, filter.item_size);
  }
  std::ranges::copy(take(in, total - shuffled, what), out.data() + shuffled);
  scratch.trim();
  return static_cast<std::int64_t>(total);
}

}  // namespace fastshard::codec
