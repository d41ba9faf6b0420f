// What a scan for Focus and Avoid finds, or one for sequences, and its stored form.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "fastshard/patches/place_set.hpp"

namespace fastshard {

struct ScenePlaces {
  PlaceSet allowed;             // Places on the scene's grid.
  std::vector<PlaceSet> focus;  // For each value present, the elements that an allowed patch is centred on.
};

using PlaceIndex = std::vector<ScenePlaces>;
using Starts = std::vector<std::int64_t>;  // As Boundaries take them.

// A change to the format, or to what a scan finds, needs a new version.
inline constexpr int place_index_version = 1;

// `question` says what was scanned, and for what.
std::string encode_index(const PlaceIndex& index, std::string_view question);
std::string encode_index(const Starts& starts, std::string_view question);
// Nothing if the bytes are damaged, of another version, or answer another question.
std::optional<PlaceIndex> decode_index(std::string_view bytes, std::string_view question);
std::optional<Starts> decode_starts(std::string_view bytes, std::string_view question);

std::uint64_t fingerprint_of(const PlaceIndex& index);

}  // namespace fastshard
