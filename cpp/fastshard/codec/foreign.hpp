// Decoders that the program around the core supplies, as the Python package does. A decoder is named by plain
// data, so the core holds nothing of that program's.
#pragma once

#include <functional>

#include "fastshard/codec/filter.hpp"

namespace fastshard::codec {

struct Encoded {
  std::string_view name;
  std::string_view settings;
  Bytes bytes;
  std::int64_t chunk = 0;  // Its number in its array.
};

// Gets the decoded bytes, which last only for the call. It must not wait for another thread.
using TakeDecoded = std::function<void(Bytes)>;
// Any thread may call it, unless it holds a lock that the program's own threads wait for.
using ForeignDecoder = void (*)(const Encoded& encoded, const TakeDecoded& take);

// Calls `wait` without any lock of the program's that the decoder needs, as Python's need the GIL.
using StepAside = void (*)(const std::function<void()>& wait);

void set_foreign_decoder(ForeignDecoder decoder, StepAside step_aside);
// For a thread that may be the program's own, while it waits for others that may decode.
void wait_for_decoding(const std::function<void()>& wait);
// Throws FormatError if the data is damaged, or nothing decodes it.
void decode_foreign(const Encoded& encoded, const TakeDecoded& take);
// Returns how many bytes it wrote.
std::int64_t unforeign(const Encoded& encoded, Room out);

}  // namespace fastshard::codec
