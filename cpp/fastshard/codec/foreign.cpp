#include "fastshard/codec/foreign.hpp"

#include <algorithm>
#include <atomic>

namespace fastshard::codec {
namespace {

std::atomic<ForeignDecoder> foreign_decoder = nullptr;

}  // namespace

void set_foreign_decoder(ForeignDecoder decoder) { foreign_decoder = decoder; }

void decode_foreign(const Encoded& encoded, const TakeDecoded& take) {
  const ForeignDecoder decoder = foreign_decoder;
  if (decoder == nullptr)
    throw FormatError(concat("only the Python package decodes its ", encoded.name, " data"));
  decoder(encoded, take);
}

std::int64_t unforeign(const Encoded& encoded, Room out) {
  std::int64_t size = 0;
  decode_foreign(encoded, [&](Bytes decoded) {
    if (decoded.size() > out.size()) throw FormatError("it is larger than its shape allows");
    std::ranges::copy(decoded, out.begin());
    size = std::ssize(decoded);
  });
  return size;
}

}  // namespace fastshard::codec
