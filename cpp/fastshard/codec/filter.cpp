#include "fastshard/codec/filter.hpp"

#include <algorithm>
#include <array>

#include "fastshard/codec/decoders.hpp"
#include "fastshard/codec/foreign.hpp"
#include "fastshard/codec/scratch.hpp"

namespace fastshard::codec {
namespace {

constexpr std::array<std::string_view, 23> names{"zlib",
                                                 "gzip",
                                                 "zstd",
                                                 "lz4",
                                                 "lz4_blocks",
                                                 "blosc",
                                                 "lzf",
                                                 "lzw",
                                                 "packbits",
                                                 "bitshuffle",
                                                 "bitshuffle_lz4",
                                                 "bitshuffle_zstd",
                                                 "shuffle",
                                                 "upper_bytes",
                                                 "swapped_upper_bytes",
                                                 "differences",
                                                 "swapped_differences",
                                                 "float_differences",
                                                 "fletcher32",
                                                 "crc32c",
                                                 "deflate",
                                                 "jpeg",
                                                 "foreign"};

bool is_checksum(Codec codec) { return codec == Codec::fletcher32 || codec == Codec::crc32c; }
bool takes_differences(Codec codec) {
  return codec >= Codec::differences && codec <= Codec::float_differences;
}

bool needs_library(Codec codec) {
  return codec <= Codec::blosc || codec == Codec::deflate || codec == Codec::bitshuffle_lz4 ||
         codec == Codec::bitshuffle_zstd;
}

std::int64_t undo(const Filter& filter, Bytes in, Room out, std::int64_t chunk) {
  switch (filter.codec) {
    case Codec::zlib:
    case Codec::gzip:
    case Codec::deflate:
      return inflate(in, out, filter.codec);
    case Codec::zstd:
      return unzstd(in, out);
    case Codec::lz4:
      return unlz4_sized(in, out);
    case Codec::lz4_blocks:
      return unlz4_blocks(in, out);
    case Codec::blosc:
      return unblosc(in, out);
    case Codec::lzf:
      return unlzf(in, out);
    case Codec::lzw:
      return unlzw(in, out);
    case Codec::packbits:
      return unpackbits(in, out);
    case Codec::bitshuffle:
    case Codec::bitshuffle_lz4:
    case Codec::bitshuffle_zstd:
      return unbitshuffle(filter, in, out);
    case Codec::upper_bytes:
    case Codec::swapped_upper_bytes:
      return add_lower_bytes(in, out, filter.item_size, filter.codec == Codec::swapped_upper_bytes);
    case Codec::jpeg:
      return unjpeg(filter, in, out);
    case Codec::foreign:
      return unforeign({filter.name, filter.settings, in, chunk}, out);
    default:
      break;
  }
  if (in.size() > out.size()) damaged(name_of(filter.codec));
  if (filter.codec == Codec::shuffle) {
    unshuffle(in, out.data(), filter.item_size);
  } else {
    undo_differences(filter, in, out.data());
  }
  return std::ssize(in);
}

}  // namespace

std::string_view name_of(Codec codec) { return names[static_cast<std::size_t>(codec)]; }

std::optional<Codec> codec_named(std::string_view name) {
  const auto* const found = std::ranges::find(names, name);
  return found == names.end() ? std::nullopt : std::optional(static_cast<Codec>(found - names.begin()));
}

void check_filters(std::span<const Filter> filters) {
  if (filters.size() > max_filters) {
    throw FormatError(concat("it has ", filters.size(), " filters, and the limit is ", max_filters));
  }
  for (const Filter& filter : filters) {
    if (needs_library(filter.codec) && !has_libraries()) {
      throw FormatError(concat("it is compressed with ", name_of(filter.codec),
                               ", and this fastshard was built without the decoders. Install c-blosc2, zstd, "
                               "lz4 and libdeflate with their headers, and build it again"));
    }
    const std::int64_t item = filter.item_size;
    bool valid = item >= 1 && item <= (1 << 16) && filter.length >= 0 && filter.length <= max_chunk_bytes;
    if (takes_differences(filter.codec)) {
      valid = valid && (item == 1 || item == 2 || item == 4 || item == 8) && filter.distance >= 1 &&
              filter.distance <= filter.length;
    }
    if (!valid)
      throw FormatError(concat("the settings of its ", name_of(filter.codec), " filter are damaged"));
  }
}

std::int64_t room_for(std::span<const Filter> filters, std::int64_t size) {
  return size + 4 * std::ranges::count_if(filters, is_checksum, &Filter::codec);
}

std::int64_t decode(std::span<const Filter> filters, std::uint32_t skipped, Bytes stored, Room out,
                    std::int64_t chunk) {
  const auto applied = [&](std::size_t i) { return (skipped >> i & 1) == 0; };
  std::size_t last = 0;  // The last to be undone that moves bytes.
  while (last < filters.size() && (!applied(last) || is_checksum(filters[last].codec))) ++last;
  thread_local std::array<Scratch, 2> between;
  int turn = 0;
  for (std::size_t i = filters.size(); i-- > 0;) {
    if (!applied(i)) continue;
    if (filters[i].codec == Codec::fletcher32) {
      stored = verify_fletcher32(stored);
    } else if (filters[i].codec == Codec::crc32c) {
      stored = verify_crc32c(stored);
    } else {
      // An earlier compressor may have made the data larger.
      const Room room = i == last ? out : between[turn ^= 1].get(out.size() + out.size() / 8 + 1024);
      stored = room.first(undo(filters[i], stored, room, chunk));
    }
  }
  if (stored.size() > out.size()) throw FormatError("it is larger than its shape allows");
  if (stored.data() != out.data()) std::copy(stored.begin(), stored.end(), out.data());
  for (Scratch& scratch : between) scratch.trim();
  return std::ssize(stored);
}

}  // namespace fastshard::codec
