// What a scan for Focus and Avoid finds, and its stored form.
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

// A change to the format, or to what a scan finds, needs a new version.
inline constexpr int place_index_version = 1;

// `question` says what was scanned, and for what.
std::string encode_index(const PlaceIndex& index, std::string_view question);
// Nothing if the bytes are damaged, of another version, or answer another question.
std::optional<PlaceIndex> decode_index(std::string_view bytes, std::string_view question);

std::uint64_t fingerprint_of(const PlaceIndex& index);

}  // namespace fastshard
