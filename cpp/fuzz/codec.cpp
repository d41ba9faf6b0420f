// The first eight bytes choose two filters and the room for the result. The rest is the chunk.
#include "checks.hpp"
#include "fastshard/codec/filter.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chooses the name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  namespace codec = fastshard::codec;
  if (size < 8) return 0;
  constexpr int codecs = static_cast<int>(codec::Codec::crc32c) + 1;
  std::vector<codec::Filter> filters;
  for (const std::uint8_t choice : {data[0], data[1]}) {
    if (choice < codecs) filters.push_back({static_cast<codec::Codec>(choice), data[2], data[3], data[4]});
  }
  std::vector<std::byte> out(data[6] + 256 * data[7]);
  try {
    codec::check_filters(filters);
    const std::int64_t written =
        codec::decode(filters, data[5], std::as_bytes(std::span(data + 8, size - 8)), out);
    fastshard::fuzz::require(written >= 0 && written <= std::ssize(out));
  } catch (const fastshard::FormatError& error) {
    fastshard::fuzz::require(!std::string_view(error.what()).empty());
  }
  return 0;
}
