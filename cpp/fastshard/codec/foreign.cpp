#include "fastshard/codec/foreign.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

namespace fastshard::codec {
namespace {

std::atomic<ForeignDecoder> foreign_decoder = nullptr;
std::atomic<StepAside> foreign_step_aside = nullptr;

}  // namespace

void set_foreign_decoder(ForeignDecoder decoder, StepAside step_aside) {
  foreign_step_aside = step_aside;
  foreign_decoder = decoder;
}

void wait_for_decoding(const std::function<void()>& wait) {
  const StepAside step_aside = foreign_step_aside;
  step_aside != nullptr ? step_aside(wait) : wait();
}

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
    if (!decoded.empty()) std::memcpy(out.data(), decoded.data(), decoded.size());
    size = std::ssize(decoded);
  });
  return size;
}

}  // namespace fastshard::codec
